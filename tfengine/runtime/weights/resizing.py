"""Copy what still fits of a variable into one of another shape."""

from collections.abc import Sequence

import numpy as np

from tfengine.network.protocol.layer import Param


def copy_overlap(old: np.ndarray, old_param: Param | None, initial: np.ndarray, new_param: Param) -> np.ndarray:
    """Return `initial`, with the start of each block (such as an LSTM gate) copied from the same block of `old`.

    Without `old_param`, blocks that are all of one size are taken to have been so before.
    """
    old_indices, new_indices = [], []
    for axis in range(old.ndim):
        old_blocks: Sequence[int] = old_param.parts[axis] if old_param and old_param.parts else []
        new_blocks: Sequence[int] = new_param.parts[axis] if new_param.parts else []
        if old_param is None and len(set(new_blocks)) == 1 and old.shape[axis] % len(new_blocks) == 0:
            old_blocks = [old.shape[axis] // len(new_blocks)] * len(new_blocks)
        if not old_blocks or len(old_blocks) != len(new_blocks):
            old_blocks, new_blocks = [old.shape[axis]], [initial.shape[axis]]
        counts = list(map(min, old_blocks, new_blocks))
        old_indices.append(_first_indices_of_blocks(old_blocks, counts))
        new_indices.append(_first_indices_of_blocks(new_blocks, counts))
    result = initial.copy()
    result[np.ix_(*new_indices)] = old[np.ix_(*old_indices)]
    return result


def _first_indices_of_blocks(block_sizes: Sequence[int], counts: Sequence[int]) -> np.ndarray:
    """Return the first `counts[i]` indices of each block i, for blocks that lie end to end along an axis."""
    starts = np.cumsum([0, *block_sizes[:-1]])
    return np.concatenate([start + np.arange(count) for start, count in zip(starts, counts, strict=True)])
