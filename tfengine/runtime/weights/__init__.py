"""A model's variables, and the values that they start from."""
