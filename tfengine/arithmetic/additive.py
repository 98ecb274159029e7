"""The arguments of `Arithmetic.additive_energies`.

In the shapes, "rows" stands for the batch axes, and "..." for any axes that only the queries have, such as a beam.
K counts the keys, D the features and H the heads.
"""

from typing import NamedTuple

from tfengine.tensor.tensor import Raw


class AdditiveInputs(NamedTuple):
    """The terms and the weights of `tanh(queries + keys + feedback . feedback_weights) . projection`."""

    queries: Raw
    """[..., rows, D]"""
    keys: Raw
    """[rows, K, D]"""
    projection: Raw
    """[H, D]"""
    feedback: Raw | None = None
    """[..., rows, K, F]: a few channels for each pair, such as the attention weights of the earlier steps."""
    feedback_weights: Raw | None = None
    """[F, D]"""
