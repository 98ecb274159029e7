"""The GPU back end whose attention, activations, norms and dropout are compiled by XLA. It also runs on a CPU."""
