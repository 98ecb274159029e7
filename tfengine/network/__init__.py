"""From a layer dict to a TensorFlow graph, in three stages: parse, infer, emit. Only the last needs TensorFlow."""
