"""The losses that a layer can name in its option "loss"."""
