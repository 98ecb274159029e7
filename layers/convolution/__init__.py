"""Convolution, pooling, and other layers that slide a window or change the resolution."""
