"""The lengths and padded sizes of axes within one graph. Dims outlive graphs, so they cannot hold these."""

from collections.abc import Iterable

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


class LengthScope:
    """A child scope sees its parent's axes. With `repeats`, its batch holds the parent's so many times over."""

    def __init__(self, inputs: Iterable[Tensor] = (), *, parent: "LengthScope | None" = None, repeats: int = 1) -> None:
        self._parent, self._repeats = parent, repeats
        self._lengths: dict[Dim, Raw] = {}
        self._sizes: dict[Dim, Raw] = {}
        for x in inputs:
            for axis, dim in enumerate(x.dims):
                if dim.size is None and dim not in self._sizes:
                    self._sizes[dim] = tf.shape(x.raw_tensor)[axis]
            self._lengths = x.lengths | self._lengths

    def define(self, dim: Dim, lengths: Raw, size: Raw) -> None:
        self._lengths[dim], self._sizes[dim] = lengths, size

    def define_by_lengths(self, dim: Dim, lengths: Raw) -> None:
        lengths = tf.broadcast_to(lengths, [self.size(batch_dim)])
        self.define(dim, lengths, tf.maximum(tf.reduce_max(lengths), 0))

    def knows(self, dim: Dim) -> bool:
        roots = () if dim in self._lengths else dim.dynamic_roots()
        return all(root in self._lengths or (self._parent and self._parent.knows(root)) for root in roots)

    def lengths(self, dim: Dim) -> Raw:
        """The length of each sequence, [B]."""
        if dim.size is not None:
            return tf.fill([self.size(batch_dim)], dim.size)
        return self._lengths[dim] if dim in self._lengths else dim.evaluate(self._root_lengths)

    def size(self, dim: Dim) -> Raw:
        return self._sizes[dim] if dim in self._sizes else dim.evaluate(self._root_size)

    def bind(self, spec: Tensor, raw: Raw) -> Tensor:
        return spec.with_value(raw, {dim: self.lengths(dim) for dim in spec.dynamic_dims})

    def _root_lengths(self, dim: Dim) -> Raw:
        if dim in self._lengths:
            return self._lengths[dim]
        lengths = self._outer(dim).lengths(dim)
        return tf.tile(lengths, [self._repeats]) if self._repeats > 1 else lengths

    def _root_size(self, dim: Dim) -> Raw:
        if dim in self._sizes:
            return self._sizes[dim]
        size = self._outer(dim).size(dim)
        return size * self._repeats if dim == batch_dim and self._repeats > 1 else size

    def _outer(self, dim: Dim) -> "LengthScope":
        if self._parent is None:
            raise UserError(f"nothing gives the lengths of {dim}. Use a Dim of extern_data or of an earlier layer.")
        return self._parent
