"""What lets configs written for RETURNN run as they are. Only the command line uses this package.

`imports` and `dialect` are small hooks. They load the shims in `legacy` only when a config asks for one.
"""
