"""Layers that need no input: constants, variables and random numbers."""
