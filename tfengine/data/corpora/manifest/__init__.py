"""ManifestDataset: a table with a row for each sequence."""
