"""Work on the log probabilities of a CTC model, outside its graph."""
