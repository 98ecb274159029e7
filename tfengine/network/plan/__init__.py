"""From a layer dict to a plan: parsing, shape inference and scheduling. Nothing here needs TensorFlow."""
