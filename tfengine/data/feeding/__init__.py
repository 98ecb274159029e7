"""Fill planned batches with data (`filling`), and queue them for a training loop (`provider`)."""
