"""Turn the loss into new parameters.

`updater.py` builds the ops of a step from the others, in this order: `gradients.py` (with `recomputation.py`),
`exchange.py` for several ranks, `clipping.py`, `optimizers.py`, `moving_average.py`.
"""
