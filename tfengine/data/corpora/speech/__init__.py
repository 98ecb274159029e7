"""RETURNN's corpora of recordings with transcripts."""
