"""Layers that rearrange values: reshaping, slicing, padding and indexing."""
