"""Train sequence models from layer dicts on TensorFlow graphs."""

__version__ = "0.1.0"
