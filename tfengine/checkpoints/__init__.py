"""What a run keeps on disk: checkpoints, their scores and vocabularies, and how to choose among them."""
