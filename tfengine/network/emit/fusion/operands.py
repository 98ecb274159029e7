"""Bring the inputs of fused layers into the layout that an op of the back end takes."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfengine.arithmetic.invariants import beside_inputs
from tfengine.arithmetic.shapes import shape_of
from tfengine.backend import tf
from tfengine.network.protocol.layout import arrange
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


class Operand(NamedTuple):
    """A value with a Dim for each axis. Within a fusion, equal Dims mean the same axis."""

    raw: Raw
    dims: tuple[Dim, ...]

    @property
    def long_dims(self) -> list[Dim]:
        """Its axes without those of static size 1."""
        return [dim for dim in self.dims if dim.size != 1]

    def arranged(self, order: Sequence[Dim]) -> Raw:
        """Return the value with these axes. What comes from outside a loop, such as keys, is transposed there."""
        return beside_inputs(lambda raw: arrange(raw, self.dims, order), self.raw)

    def grouped(self, groups: Sequence[Sequence[Dim]]) -> Raw:
        """Return the value with one axis for each group of Dims. A group that it lacks gets the size 1."""
        order = [dim for group in groups for dim in group if dim in self.dims]
        if [[dim] for dim in order] == list(map(list, groups)) and len(order) == len(self.dims):
            return self.arranged(order)

        def regroup(raw: Raw) -> Raw:
            sizes = dict(zip(self.dims, shape_of(raw), strict=True))
            if [dim for dim in order if dim.size != 1] != self.long_dims:
                raw = arrange(raw, self.dims, [*order, *(dim for dim in self.dims if dim not in order)])
            return tf.reshape(raw, [math.prod(sizes.get(dim, 1) for dim in group) for group in groups])

        return beside_inputs(regroup, self.raw)


def renamed(x: Tensor, names: Mapping[Dim, Dim]) -> Operand | None:
    """Return `x` with other Dims. None unless it holds floats, and the new axes are distinct and as long as the old."""
    dims = tuple(names.get(dim, dim) for dim in x.dims)
    keeps_lengths = all(
        new == old or (old.is_static() and old.size == new.size) for old, new in zip(x.dims, dims, strict=True)
    )
    is_usable = x.dtype == "float32" and not x.sparse and keeps_lengths and len(set(dims)) == len(dims)
    return Operand(x.raw_tensor, dims) if is_usable else None


def lengths_by_row(lengths: Raw, x: Operand, rows: Sequence[Dim]) -> Raw:
    """Return `lengths`, [B], with the axes `rows` of `x`."""
    if list(rows) == [batch_dim]:
        return lengths
    sizes = dict(zip(x.dims, shape_of(x.raw), strict=True))
    return tf.broadcast_to(arrange(lengths, [batch_dim], rows), [sizes[dim] for dim in rows])
