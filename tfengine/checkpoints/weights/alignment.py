"""Lay arrays out so that a session can take them over. TensorFlow copies any other array that it is fed."""

import numpy as np

_ALIGNMENT = 64
_COLUMNS_PER_BLOCK = 128


def is_aligned(array: np.ndarray) -> bool:
    """Return whether the array is in C order and starts at a cache line."""
    return array.flags.c_contiguous and array.ctypes.data % _ALIGNMENT == 0


def aligned(array: np.ndarray) -> np.ndarray:
    """Return the array itself if it `is_aligned`, and otherwise a copy that is."""
    array = np.asarray(array)
    if array.dtype.hasobject or is_aligned(array):
        return array
    memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    result = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % _ALIGNMENT)
    if array.ndim == 2 and array.flags.f_contiguous:  # a transposition, which is faster on blocks that fit the cache
        for start in range(0, array.shape[1], _COLUMNS_PER_BLOCK):
            result[:, start : start + _COLUMNS_PER_BLOCK] = array[:, start : start + _COLUMNS_PER_BLOCK]
    else:
        result[...] = array
    return result
