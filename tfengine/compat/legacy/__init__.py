"""Stand-ins for parts of RETURNN. Each module lists in `__all__` the names that configs may import from it."""
