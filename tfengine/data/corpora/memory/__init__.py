"""Present data in memory, such as `(X, y)`, a data frame or a Hugging Face dataset, as the table of a manifest.

`sources.py` splits such data into columns of `values.py`, `column_options.py` infers how to read each, and `table.py`
makes the rows. No library is imported for its objects: they are recognised by their attributes.
"""
