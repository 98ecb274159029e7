"""`tfengine score`: hold hypotheses against references."""
