"""Lets configs that were written for RETURNN run unchanged.

`imports` and `dialect` are small hooks that the runner installs for every config. They load the stand-ins in `legacy`
only when a config uses one.
"""
