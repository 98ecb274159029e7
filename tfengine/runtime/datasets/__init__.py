"""Open the datasets that a config names, and make their labels agree with the model's."""
