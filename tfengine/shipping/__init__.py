"""Use a trained model: predict from raw inputs, and export it."""
