"""Read the files that datasets are made of."""
