"""What makes configs written for RETURNN import as they are. Only the command line uses this package."""
