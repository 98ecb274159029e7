"""`tfengine score`: compare hypotheses with references."""
