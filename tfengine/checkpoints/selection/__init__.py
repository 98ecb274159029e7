"""Choose among the checkpoints of a run: the best, the one to start from, and those to delete."""
