"""Shallow fusion: add the scores of a neural language model to those of a decoder, in each step of its search."""
