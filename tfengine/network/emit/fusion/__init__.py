"""Compute the groups of layers that `plan/fusion.py` has found, each with one op of the back end."""
