"""HDF files in RETURNN's layout."""
