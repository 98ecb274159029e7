"""Write and read the metrics of a training, as JSON Lines and as TensorBoard's events, without TensorFlow."""
