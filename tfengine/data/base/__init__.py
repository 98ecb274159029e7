"""The base class of all datasets, and its parts."""
