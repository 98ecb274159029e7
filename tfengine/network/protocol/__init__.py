"""All that a layer or a loss may import from the network core."""
