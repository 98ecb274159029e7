"""Fill planned batches with data, and hand them to a training loop."""
