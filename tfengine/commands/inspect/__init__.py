"""`tfengine inspect`: what is in a dataset or a checkpoint."""
