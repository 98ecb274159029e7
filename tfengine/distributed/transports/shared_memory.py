"""Sums of large vectors among the ranks of one host, in memory that they share.

Through loopback, such a sum costs several times as much, on the cores that should be computing. Here the transport
only says when all ranks have done their part.
"""

import contextlib
import mmap
import os
import secrets
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

LEAST_FLOATS = 1 << 16


class SharedMemory:
    """A file with no name, so a job that is killed leaves nothing behind."""

    def __init__(self, descriptor: int, rank: int, num_ranks: int) -> None:
        self._descriptor, self._rank, self._num_ranks = descriptor, rank, num_ranks
        # Only one graph runs at a time, so each may use the file from its start.
        self._ends: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    @classmethod
    def agreed(cls, rank: int, num_ranks: int, gather: Callable[[Any], list[Any]]) -> "SharedMemory | None":
        """None unless every rank can open rank 0's file. Ranks in separate containers cannot."""
        descriptor, name = None, f"tfengine-{secrets.token_hex(16)}"
        with contextlib.suppress(OSError, AttributeError):
            descriptor = None if rank else os.memfd_create(name)
            if descriptor is not None:
                os.fchmod(descriptor, 0o600)
        path, name = gather((f"/proc/{os.getpid()}/fd/{descriptor}", name))[0]
        with contextlib.suppress(OSError):
            if rank and name in os.readlink(path):
                descriptor = os.open(path, os.O_RDWR)
        if all(gather(descriptor is not None)) and descriptor is not None:
            return cls(descriptor, rank, num_ranks)
        if descriptor is not None:
            os.close(descriptor)
        return None

    def all_reduce(self, vector: Raw, barrier: Callable[[Raw], Raw]) -> Raw:
        """Each rank stores its vector, and then adds up one stretch of all. `barrier` sums a number over the ranks."""
        (size,), ranks = vector.shape, self._num_ranks
        rows = self._allocate(vector.graph, ranks + 1, size)
        own = slice(size * self._rank // ranks, size * (self._rank + 1) // ranks)

        def store(values: np.ndarray) -> np.ndarray:
            rows[self._rank] = values
            return np.ones(1, np.int32)

        def add(_: np.ndarray) -> np.ndarray:
            total = np.add(rows[0, own], rows[1, own], out=rows[-1, own])
            for row in rows[2:-1]:
                total += row[own]
            return np.ones(1, np.int32)

        done = vector
        for work in (store, add):
            done = barrier(tf.ensure_shape(tf.numpy_function(work, [done], tf.int32), [1]))
        return tf.ensure_shape(tf.numpy_function(lambda _: rows[-1].copy(), [done], tf.float32), vector.shape)

    def _allocate(self, graph: Any, rows: int, size: int) -> np.ndarray:
        start, length = self._ends.get(graph, 0), 4 * rows * size
        self._ends[graph] = start + -(-length // mmap.ALLOCATIONGRANULARITY) * mmap.ALLOCATIONGRANULARITY
        os.posix_fallocate(
            self._descriptor, start, length
        )  # unlike truncating, this never undoes another rank's growth
        return np.frombuffer(mmap.mmap(self._descriptor, length, offset=start), np.float32).reshape(rows, size)

    def close(self) -> None:
        os.close(self._descriptor)
