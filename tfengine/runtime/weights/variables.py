"""Variables in a graph, written and read as NumPy arrays by name."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfengine.backend import tf
from tfengine.checkpoints.weights.alignment import is_aligned
from tfengine.tensor.tensor import Arrays, Raw

_GROUP_BYTES = 64 << 20


class VariableSpec(NamedTuple):
    """The shape, the device and the type of a variable."""

    shape: Sequence[int]
    device: str | None
    dtype: str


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

    def add_all(self, specs: Mapping[str, VariableSpec]) -> None:
        """Like `add` for each variable. Importing all their ops at once is several times faster."""
        definition = tf.compat.v1.GraphDef(versions={"producer": tf.version.GRAPH_DEF_VERSION})
        wanted = []
        for number, (shape, device, dtype) in enumerate(specs.values(), len(self.handles)):
            handle = f"{self._group}.{number}"
            value, feed, load = (f"{handle}.{role}" for role in ("value", "feed", "load"))
            typed = {"dtype": {"type": tf.as_dtype(dtype).as_datatype_enum}}
            shaped = {**typed, "shape": {"shape": {"dim": [{"size": size} for size in shape]}}}
            add, place = definition.node.add, tf.DeviceSpec.from_string(device or "").to_string()
            add(name=handle, op="VarHandleOp", device=place, attr={**shaped, "shared_name": {"s": handle.encode()}})
            add(name=value, op="ReadVariableOp", device=place, input=[handle], attr=typed)
            add(name=feed, op="Placeholder", device=place, attr=shaped)
            add(name=load, op="AssignVariableOp", input=[handle, feed], attr=typed)
            wanted += [f"{handle}:0", f"{value}:0", f"{feed}:0", load]
        added = iter(tf.graph_util.import_graph_def(definition, return_elements=wanted, name="") or ())
        for name, spec in specs.items():
            self.shapes[name], self.devices[name] = tuple(spec.shape), spec.device
            for by_name in (self.handles, self.values, self._feeds, self._loads):
                by_name[name] = next(added)

    def assign(self, name: str, value: Raw) -> Raw:
        """Return an op that gives a variable the value of a tensor."""
        return tf.raw_ops.AssignVariableOp(resource=self.handles[name], value=value)

    def write(self, session: Any, arrays: Mapping[str, np.ndarray]) -> None:
        """Set the named variables to these arrays."""
        session.run([self._loads[name] for name in arrays], {self._feeds[name]: arrays[name] for name in arrays})

    def move(self, session: Any, arrays: Arrays) -> None:
        """Write the arrays in groups, and remove each from the dict, so that no large model is in memory twice.

        On a CPU, a variable takes over the memory of an aligned array, so the caller must not change that afterwards.
        """
        while arrays:
            group, size = {}, 0
            while arrays and size < _GROUP_BYTES:
                name, group[name] = arrays.popitem()
                if not is_aligned(np.asarray(group[name])):
                    size += np.asarray(group[name]).nbytes
            self.write(session, group)

    def read(self, session: Any) -> Arrays:
        """Return the value of every variable."""
        return session.run(self.values)


def release_arrays() -> None:
    """Free the arrays that deleted variables had taken over. TensorFlow does so only at the end of a session call."""
    graph, config = tf.Graph(), tf.compat.v1.ConfigProto(device_count={"GPU": 0}, inter_op_parallelism_threads=-1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with contextlib.closing(tf.compat.v1.Session(graph=graph, config=config)) as session:
        session.run(graph.create_op("NoOp", []))
