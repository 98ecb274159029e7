"""RETURNN's text corpora, for language models and translation."""
