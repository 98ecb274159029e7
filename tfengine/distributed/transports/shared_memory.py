"""Sum large vectors among the ranks of one host, in shared memory.

Through the loopback interface, such a sum costs several times as much, on the cores that should be computing. Here the
transport serves only as a barrier.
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
    """Memory that all ranks map. It is an anonymous file, so a killed job leaves nothing behind."""

    def __init__(self, descriptor: int, rank: int, num_ranks: int) -> None:
        self._descriptor, self._rank, self._num_ranks = descriptor, rank, num_ranks
        # Only one graph runs at a time, so each may use the file from its start.
        self._ends: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    @classmethod
    def create_on_all_ranks(
        cls, rank: int, num_ranks: int, gather: Callable[[Any], list[Any]]
    ) -> "SharedMemory | None":
        """Create the file on rank 0 and open it on the others. Return None if any cannot, as in separate containers."""
        descriptor, name = None, f"tfengine-{secrets.token_hex(16)}"
        with contextlib.suppress(OSError, AttributeError):
            if rank == 0:
                descriptor = os.memfd_create(name)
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
        """Add the ops that sum a float32 vector [N]: each rank stores its own, then adds up one slice of all of them.

        `barrier` is an all-reduce of a single number.
        """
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
        """Map a new float32 array [rows, size] that overlaps no other array of `graph`."""
        start, length = self._ends.get(graph, 0), 4 * rows * size
        self._ends[graph] = start + -(-length // mmap.ALLOCATIONGRANULARITY) * mmap.ALLOCATIONGRANULARITY
        # Unlike truncating, this never shrinks a file that another rank has grown.
        os.posix_fallocate(self._descriptor, start, length)
        return np.frombuffer(mmap.mmap(self._descriptor, length, offset=start), np.float32).reshape(rows, size)

    def close(self) -> None:
        os.close(self._descriptor)
