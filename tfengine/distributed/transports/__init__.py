"""The ways in which ranks add up tensors."""
