"""What a run keeps on the disk: checkpoints with their scores, labels and vocabularies.

`checkpoint_files.py` writes a checkpoint, `weights/` reads weights in any format, and `selection/` chooses which
checkpoint to load or delete. Most other modules each read and write one of the files beside the checkpoints.
"""
