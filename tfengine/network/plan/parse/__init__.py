"""From a layer dict to a flat, sorted graph of nodes. `parsing.py` is the entry point."""
