"""The planning of loops: their initial outputs, end labels and axes, and what runs inside them."""
