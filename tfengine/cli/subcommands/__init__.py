"""A module for each command: its arguments, and the printing of its result."""
