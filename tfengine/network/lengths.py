"""The lengths and padded sizes of axes within one graph. Dims outlive graphs, so they cannot hold these."""

from collections.abc import Iterable

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.tensor import Raw


class LengthScope:
    def __init__(self, inputs: Iterable[Tensor]) -> None:
        self._lengths: dict[Dim, Raw] = {}
        self._sizes: dict[Dim, Raw] = {}
        for x in inputs:
            for axis, dim in enumerate(x.dims):
                if dim.size is None and dim not in self._sizes:
                    self._sizes[dim] = tf.shape(x.raw_tensor)[axis]
            self._lengths = x.lengths | self._lengths

    def define(self, dim: Dim, formula: Dim) -> None:
        """Give `dim` the lengths of `formula`."""
        self._lengths[dim], self._sizes[dim] = self.lengths(formula), self.size(formula)

    def lengths(self, dim: Dim) -> Raw:
        """The length of each sequence, [B]."""
        return self._evaluate(dim, self._lengths)

    def size(self, dim: Dim) -> Raw:
        return self._evaluate(dim, self._sizes)

    def bind(self, spec: Tensor, raw: Raw) -> Tensor:
        return spec.with_value(raw, {dim: self.lengths(dim) for dim in spec.dynamic_dims})

    @staticmethod
    def _evaluate(dim: Dim, known: dict[Dim, Raw]) -> Raw:
        def root(part: Dim) -> Raw:
            if part not in known:
                raise UserError(
                    f"nothing gives the lengths of {part}. Use a Dim of extern_data or of an earlier layer."
                )
            return known[part]

        if dim not in known:
            known[dim] = dim.evaluate(root)
        return known[dim]
