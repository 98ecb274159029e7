"""The lengths and padded sizes of axes within one graph. Dims outlive graphs, so they cannot hold these."""

from collections.abc import Iterable

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


class LengthScope:
    """The lengths and padded sizes of the dynamic axes, for a whole graph or for a part such as a loop's step.

    A scope also knows the axes of its `parent`. With `repeats`, its batch is the parent's, tiled that many times.
    """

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
        """Give an axis its `lengths` [B] and its padded `size`."""
        self._lengths[dim], self._sizes[dim] = lengths, size

    def define_by_lengths(self, dim: Dim, lengths: Raw) -> None:
        """Give an axis its `lengths`, [B] or a scalar. The longest is its padded size."""
        lengths = tf.broadcast_to(lengths, [self.size(batch_dim)])
        self.define(dim, lengths, tf.maximum(tf.reduce_max(lengths), 0))

    def knows(self, dim: Dim) -> bool:
        """Return whether the lengths of `dim` are defined, or follow from those that are."""
        if dim in self._lengths:
            return True
        missing = [root for root in dim.dynamic_roots() if root not in self._lengths]
        if self._parent is None:
            return not missing
        return all(self._parent.knows(root) for root in missing)

    def lengths(self, dim: Dim) -> Raw:
        """Return each sequence's length along `dim`, [B]."""
        if dim.size is not None:
            return tf.fill([self.size(batch_dim)], dim.size)
        return self._lengths[dim] if dim in self._lengths else dim.evaluate(self._root_lengths)

    def size(self, dim: Dim) -> Raw:
        """Return the padded size of `dim`: an int if it is static, and otherwise a scalar tensor."""
        return self._sizes[dim] if dim in self._sizes else dim.evaluate(self._root_size)

    def bind(self, spec: Tensor, raw: Raw) -> Tensor:
        """Return `spec` with the value `raw`, and with the lengths of its dynamic axes."""
        return spec.with_value(raw, {dim: self.lengths(dim) for dim in spec.dynamic_dims})

    def _root_lengths(self, dim: Dim) -> Raw:
        if dim in self._lengths:
            return self._lengths[dim]
        lengths = self._parent_for(dim).lengths(dim)
        return tf.tile(lengths, [self._repeats]) if self._repeats > 1 else lengths

    def _root_size(self, dim: Dim) -> Raw:
        if dim in self._sizes:
            return self._sizes[dim]
        size = self._parent_for(dim).size(dim)
        return size * self._repeats if dim == batch_dim and self._repeats > 1 else size

    def _parent_for(self, dim: Dim) -> "LengthScope":
        if self._parent is None:
            raise UserError(f"nothing gives the lengths of {dim}. Use a Dim of extern_data or of an earlier layer.")
        return self._parent
