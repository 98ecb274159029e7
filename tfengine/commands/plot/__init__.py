"""`tfengine plot`: learning curves, attention weights and network diagrams. Only pictures need the extra `plot`."""
