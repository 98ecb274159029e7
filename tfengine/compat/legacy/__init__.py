"""The shims. Each offers, in `__all__`, names that configs import from RETURNN."""
