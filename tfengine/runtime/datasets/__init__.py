"""The datasets that a config names, and the agreement of their labels with the model's."""
