"""`tfengine plot`: learning curves, attention weights and diagrams. Only pictures need matplotlib."""
