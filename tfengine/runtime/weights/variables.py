"""Variables in a graph, written and read as NumPy arrays by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfengine.backend import tf
from tfengine.tensor.tensor import Arrays, Raw

_GROUP_BYTES = 64 << 20


class Variables:
    """Variables as plain resource handles, which are much quicker to build than `tf.Variable`s."""

    def __init__(self, group: str) -> None:
        self._group = group
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.devices: dict[str, str | None] = {}
        self.handles: dict[str, Raw] = {}
        self.values: dict[str, Raw] = {}
        """Each value at the start of a step."""
        self._feeds: dict[str, Raw] = {}
        self._loads: dict[str, Raw] = {}

    def add(self, name: str, shape: Sequence[int], device: str | None = None, dtype: str = "float32") -> Raw:
        """Add a variable to the default graph and return its handle."""
        self.shapes[name], self.devices[name] = tuple(shape), device
        with tf.device(device):
            shared_name = f"{self._group}.{len(self.handles)}"
            handle = self.handles[name] = tf.raw_ops.VarHandleOp(dtype=dtype, shape=shape, shared_name=shared_name)
            self.values[name] = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
            self._feeds[name] = tf.compat.v1.placeholder(dtype, shape)
        self._loads[name] = self.assign(name, self._feeds[name])
        return handle

    def assign(self, name: str, value: Raw) -> Raw:
        """Return an op that gives a variable the value of a tensor."""
        return tf.raw_ops.AssignVariableOp(resource=self.handles[name], value=value)

    def write(self, session: Any, arrays: Mapping[str, np.ndarray]) -> None:
        """Set the named variables to these arrays."""
        session.run([self._loads[name] for name in arrays], {self._feeds[name]: arrays[name] for name in arrays})

    def move(self, session: Any, arrays: Arrays) -> None:
        """Write the arrays in groups, and remove each from the dict, so that no large model is in memory twice."""
        while arrays:
            group, size = {}, 0
            while arrays and size < _GROUP_BYTES:
                name, group[name] = arrays.popitem()
                size += np.asarray(group[name]).nbytes
            self.write(session, group)

    def read(self, session: Any) -> Arrays:
        """Return the value of every variable."""
        return session.run(self.values)
