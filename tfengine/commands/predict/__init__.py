"""`tfengine predict` and `tfengine align`: read inputs from many sources, and write results in several formats."""
