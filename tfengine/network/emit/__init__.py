"""From a plan to a TensorFlow graph."""
