"""Files that grow during a pass over a dataset, and survive a restart."""
