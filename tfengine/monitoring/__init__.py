"""The figures of a training, as JSON Lines and as TensorBoard's events. Nothing here needs TensorFlow."""
