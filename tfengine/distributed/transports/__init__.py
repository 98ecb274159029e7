"""The transports, each of which sums tensors over the ranks in its own way."""
