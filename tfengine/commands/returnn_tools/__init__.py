"""`tfengine returnn-root`, and the work of the scripts that it writes in place of RETURNN's `tools/`."""
