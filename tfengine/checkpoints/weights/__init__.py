"""Read weights from a source of named arrays, whatever its format.

`source.py` defines `WeightSource`. `bundle.py` reads TensorFlow's checkpoints, `safetensors.py` that format, and
`in_memory.py` wraps a dict of arrays. `formats.py` finds the source at a path, and `loading.py` matches a source with a
network's variables. `fine_tuned.py` completes a checkpoint that has adapters, or a `base_note.py`.

To add a file format, subclass `WeightFiles` in a new file, and list the class in `formats.FILE_FORMATS`.
"""
