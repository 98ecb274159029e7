"""What a convolution and its transpose share: a filter and a bias that are parameters, or the outputs of layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.axes.slicing import TransposeLayer
from tfengine.network.protocol.arithmetic import Weight
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.initializers import Initializer
from tfengine.network.protocol.layer import Layer, Param
from tfengine.network.protocol.layout import arrange
from tfengine.tensor import Dim
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True, kw_only=True)
class Filtering(Layer):
    """A layer with a filter of `filter_size` and perhaps a bias. `filter` and `bias` may name layers that give them."""

    reference_options = ("filter", "bias")

    filter_size: Sequence[int | Dim]
    forward_weights_init: Initializer = "glorot_uniform"
    bias_init: Initializer = 0.0
    filter: str | None = None
    filter_perm: Mapping[Any, Any] | Sequence[Any] | None = None
    bias: str | None = None

    @property
    def filter_sizes(self) -> tuple[int, ...]:
        sizes = tuple(size.size or 0 if isinstance(size, Dim) else size for size in self.filter_size)
        if any(size < 1 for size in sizes):
            raise OptionError("filter_size", f"needs static sizes of at least 1, found {self.filter_size}.")
        return sizes

    def own_params(self, name: str, shape: Sequence[int], with_bias: bool, ctx: InferContext) -> dict[str, Param]:
        """Return the filter `name` and the bias, as far as no layer gives them."""
        if self.filter_perm and not self.filter:
            raise OptionError("filter_perm", 'needs a "filter".')
        if self.bias and not (with_bias and ctx.refs["bias"].batch_shape == (ctx.out_size,)):
            raise OptionError("bias", f'needs {ctx.out_size} numbers, and "with_bias" may not be False.')
        params = {} if self.filter else {name: Param(shape, self.forward_weights_init)}
        if with_bias and not self.bias:
            params["bias"] = Param([ctx.out_size], self.bias_init)
        return params

    def filter_axes(self, features: Sequence[Dim | int], ctx: InferContext) -> list[Dim]:
        """Return the axes of the layer `filter`: those of `filter_size`, then the two `features`. Empty without one.

        Axes are found by their Dims or, failing that, by their sizes, in the order that `filter_perm` gives them.
        """
        if not self.filter:
            return []
        given = ctx.refs["filter"]
        if self.filter_perm:
            given = TransposeLayer(perm=self.filter_perm).infer(given, ctx).output
        wanted = [*self.filter_size, *features]
        sizes = [part.size if isinstance(part, Dim) else part for part in wanted]
        unused, order = [dim for dim in given.dims if dim not in wanted], []
        for part, size in zip(wanted, sizes, strict=True):
            dim = next((dim for dim in given.dims if dim == part and dim not in order), None)
            dim = dim or next((dim for dim in unused if dim.size == size and dim not in order), None)
            if dim:
                order.append(dim)
        if len(order) < len(wanted) or any(dim.size != 1 for dim in given.without(order).dims):
            raise OptionError("filter", f"needs axes of the sizes {sizes}, found {given}.")
        return order

    def filter_weight(self, name: str, axes: Sequence[Dim], shape: Sequence[Raw], ctx: EmitContext) -> Weight:
        """Return the filter with this `shape`: the parameter `name`, or the layer's output with the `filter_axes`."""
        if not self.filter:
            return ctx.weight(name)
        given = ctx.refs["filter"]
        return Weight(tf.reshape(arrange(given.raw_tensor, given.dims, [*axes, *given.without(axes).dims]), shape))

    def bias_values(self, ctx: EmitContext) -> Raw | None:
        """Return the bias, if there is one: the parameter, or the layer's output."""
        return ctx.refs["bias"].raw_tensor if self.bias else ctx.params.get("bias")
