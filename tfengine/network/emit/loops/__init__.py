"""Emit loops and beam searches. `while_loop.py` is the entry point."""
