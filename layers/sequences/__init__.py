"""Layers on whole sequences: running sums, masks, alignments, edit distances and n-gram scores."""
