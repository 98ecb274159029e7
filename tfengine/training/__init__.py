"""Train a network: epochs, steps, learning rates, evaluation and resuming."""
