"""Opens a config and runs its task. The command line and the Python API both call this package."""
