"""`tfengine tune-lm`: choose the weights of a language model and of boosted words on held-out data."""
