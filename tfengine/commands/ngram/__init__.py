"""`tfengine ngram`: estimate an n-gram model from texts."""
