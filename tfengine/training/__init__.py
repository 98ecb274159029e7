"""Run a network: train it, score it, or compute its outputs."""
