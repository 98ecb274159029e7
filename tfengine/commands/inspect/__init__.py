"""`tfengine inspect`: describe the content of a dataset or a checkpoint."""
