"""Keep the ops that `predict` and `generate` have built on the disk, so that the next process only imports them.

`ops` builds or imports them, `keys` names a graph by all that shapes it, and `store` holds the files.
"""
