"""The option `out_shape`: a set of Dims, some of which are marked as optional or as not being axes."""

from collections.abc import Iterable
from dataclasses import dataclass

from tfengine.errors import OptionError
from tfengine.tensor.dim import Dim, batch_dim
from tfengine.tensor.tensor import Tensor


@dataclass(frozen=True)
class MarkedDim:
    """A Dim in `out_shape` that need not be an axis of the output."""

    tag: Dim

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.tag})"


class OptionalDim(MarkedDim):
    """An axis that the output may have or lack."""


class ImplicitDim(MarkedDim):
    """A Dim that belongs to the output without being one of its axes."""


class ImplicitSparseDim(ImplicitDim):
    """The Dim that the output's labels index."""


class ImplicitDynSizeDim(ImplicitDim):
    """An axis along which the lengths of one of the output's axes vary, usually the batch axis."""


def check_out_shape(stated: Iterable[object], output: Tensor) -> None:
    """Raise unless the Dims and marked Dims `stated` are the axes of `output`, in any order.

    The batch axis may be left out: what is the same for all sequences, such as a loop's step, can still have it here.
    """
    axes = {dim.plain for dim in output.dims}
    implicit = {output.sparse_dim, batch_dim} if output.dynamic_dims else {output.sparse_dim}
    required, allowed, has_labels = set[Dim](), {batch_dim}, True
    for item in stated:
        if not isinstance(item, Dim | MarkedDim):
            raise OptionError("out_shape", f"has the item {item!r}. Give a set of Dims.")
        dim = item.plain if isinstance(item, Dim) else item.tag.plain
        if dim not in axes:
            dim = next((axis for axis in axes if axis.is_like(dim)), dim)
        allowed.add(dim)
        if isinstance(item, Dim) and dim not in implicit:
            required.add(dim)
        if isinstance(item, ImplicitSparseDim):
            has_labels = output.sparse and dim.size in (None, output.dim)
    if not (has_labels and required <= axes <= allowed):
        listed = ", ".join(sorted(map(str, stated)))
        raise OptionError("out_shape", f"is {{{listed}}}, but the output is {output.describe()}.")
