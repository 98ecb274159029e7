"""The options of datasets and batches."""
