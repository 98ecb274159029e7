"""Layers that write their input to a file or to the log."""
