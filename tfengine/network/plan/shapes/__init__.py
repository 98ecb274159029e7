"""The axes and parameters of every node. `inference.py` is the entry point."""
