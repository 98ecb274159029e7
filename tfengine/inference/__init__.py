"""Use a trained model: forward passes, search, and prediction from raw inputs."""
