"""From the loss to new parameters: gradients, their exchange between ranks, and optimizers."""
