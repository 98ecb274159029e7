"""Refuse keys and overrides that would have no effect, or that would overwrite an input."""
