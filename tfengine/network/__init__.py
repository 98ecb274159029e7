"""From a layer dict to a TensorFlow graph, in four stages: parse, infer, schedule, emit. Only emit needs TensorFlow."""
