"""Layers that read the elements of some axes as other axes, each sequence by its own lengths."""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.axes.indexing import gather, give_lengths, integer_option, pad_right, require
from tfengine.network.protocol.arithmetic import shape_of
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Plan
from tfengine.network.protocol.layout import arrange, fit_axis
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axes, resolve_axis
from tfengine.tensor.tensor import AUTO, Raw


class Reshape(NamedTuple):
    """The axes whose elements are read in order, and the axes that they fill."""

    old: tuple[Dim, ...]
    new: tuple[Dim, ...]


def plan_reshape(x: Tensor, old: Sequence[Dim], new: Sequence[Dim], ctx: InferContext) -> Plan[Reshape]:
    """Plan to replace the axes `old` by `new`, at the place of the first of them."""
    if not old:
        raise UserError("needs at least one axis to reshape.")
    position, rest = min(map(x.axis, old)), x.without(old).dims
    feature = new[-1] if x.feature_dim in old and new and new[-1].is_static() else AUTO
    output = x.with_dims([*rest[:position], *new, *rest[position:]], feature_dim=feature)
    if new and old[0] == new[0] == batch_dim:
        old, new = old[1:], new[1:]
    if batch_dim in (*old, *new) and ctx.batch_invariant:
        raise UserError(
            'would mix the sequences and their padding. Use "merge_dims" and "split_dims" on the batch axis, '
            "or set batch_invariant = False."
        )
    sizes = [[dim.size or 0 for dim in dims] for dims in (old, new)]
    is_static = all(map(Dim.is_static, (*old, *new)))
    if is_static and math.prod(sizes[0]) != math.prod(sizes[1]):
        raise UserError(f"{list(old)} and {list(new)} do not have the same number of elements.")
    details = Reshape(tuple(old), tuple(new))
    return Plan(output=output, axes=details.old, details=details, rearranges=is_static, has_own_lengths=not is_static)


def emit_reshape(plan: Plan[Reshape], x: Tensor, ctx: EmitContext) -> Raw:
    """Compute what `plan_reshape` has planned. One new axis may lack lengths, and gets those that remain."""
    old, new = plan.details
    if unknown := [dim for dim in new if not ctx.has_lengths(dim)]:
        others = [dim for dim in new if dim != unknown[0]]
        lengths = _product(map(ctx.lengths, old)) // tf.maximum(_product(map(ctx.lengths, others)), 1)
        size = _product(map(ctx.size, old)) // tf.maximum(_product(map(ctx.size, others)), 1)
        ctx.define_lengths(unknown[0], lengths, None if ctx.batch_invariant else size)
    # An axis without padding was sized for the longest sequence, so the reshape is meant for the padded sizes.
    is_for_padded = any(dim.is_dynamic() and not dim.has_padding() for dim in (*old, *new))
    if ctx.batch_invariant and plan.has_own_lengths and batch_dim in x.dims and not is_for_padded:
        return _reshape_each_sequence(plan, x, ctx)
    rest = x.without(old).dims
    raw = arrange(x.raw_tensor, x.dims, [*rest, *old])
    raw = tf.reshape(raw, [*shape_of(raw)[: len(rest)], *map(ctx.size, new)])
    return arrange(raw, [*rest, *new], plan.output.dims)


def _product(factors: Any) -> Raw:
    return functools.reduce(operator.mul, factors, 1)


def _reshape_each_sequence(plan: Plan[Reshape], x: Tensor, ctx: EmitContext) -> Raw:
    """Reshape by each sequence's own lengths, where a reshape of the padded batch would mix in padding."""
    old, new = plan.details
    dims, number = [batch_dim, *new], tf.zeros_like(ctx.lengths(batch_dim))
    number = arrange(number, [batch_dim], dims)
    for dim in new:  # each element's number within its sequence
        number = number * arrange(ctx.lengths(dim), [batch_dim], dims) + arrange(tf.range(ctx.size(dim)), [dim], dims)
    index, stride = tf.zeros_like(number), 1
    for dim in reversed(old):  # and its place among the padded axes
        lengths = tf.maximum(arrange(ctx.lengths(dim), [batch_dim], dims), 1)
        index += number % lengths * stride
        number //= lengths
        stride *= ctx.size(dim)
    rest, joined = x.without(old).dims, Dim(None, name="joined")
    raw = arrange(x.raw_tensor, x.dims, [*rest, *old])
    flat = x.with_dims([*rest, joined]).with_value(tf.reshape(raw, [*shape_of(raw)[: len(rest)], stride]))
    fits = tf.equal(_product(map(ctx.lengths, old)), _product(map(ctx.lengths, new)))
    problem = f"the axes {list(old)} and {list(new)} do not have the same number of elements"
    with tf.control_dependencies(require(fits, problem, ctx)):
        positions = Tensor("positions", dims, raw_tensor=tf.minimum(index, stride))
    return gather(flat.with_value(pad_right(flat, joined, 1)), joined, positions, plan.output.dims)


@final
@dataclass(frozen=True, kw_only=True)
class ReshapeLayer(Layer[Reshape]):
    """Reads the elements of the axes `in_dims`, in that order, as the axes `out_dims`.

    `extra_deps` names the layers that give the lengths of `out_dims`. One of them may have none, and takes the rest.
    Each sequence is reshaped by its own lengths, unless one of the axes has a single length for the whole batch.
    """

    layer_class = "reshape"

    in_dims: Sequence[Dim | str]
    out_dims: Sequence[Dim | str]
    extra_deps: Sequence[str] = ()

    def references(self) -> dict[str, str]:
        return {f"extra_deps:{index}": name for index, name in enumerate(self.extra_deps)}

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[Reshape]:
        named = [dim if isinstance(dim, Dim) else resolve_axis(x, dim) for dim in self.out_dims]
        known = [dim for source in (x, *ctx.refs.values()) for dim in source.dynamic_dims if not dim.has_padding()]
        new = [next((other for other in known if other.is_like(dim)), dim) for dim in named]
        return plan_reshape(x, resolve_axes(x, self.in_dims), new, ctx)

    def emit(self, plan: Plan[Reshape], x: Tensor, ctx: EmitContext) -> Raw:
        return emit_reshape(plan, x, ctx)


@final
@dataclass(frozen=True, kw_only=True)
class UnflattenNdLayer(Layer[Reshape]):
    """Splits the time axis into `num_axes` axes, whose lengths the layer `sizes` gives as [B, num_axes].

    `out_dims` names the new axes. Or `declare_same_sizes_as` maps some of their numbers to layers, whose time they are.
    """

    layer_class = "unflatten_nd"

    sizes: str
    num_axes: int
    in_dim: Axes = "T"
    out_dims: Sequence[Dim] | None = None
    declare_same_sizes_as: Mapping[int, str] | None = None

    def references(self) -> dict[str, str]:
        bases = self.declare_same_sizes_as or {}
        return {"sizes": self.sizes} | {f"declare_same_sizes_as:{axis}": name for axis, name in bases.items()}

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[Reshape]:
        check_range(self, "num_axes", least=1, below=8)
        old, sizes = resolve_axis(x, self.in_dim), integer_option("sizes", self.sizes, ctx.refs)
        if batch_dim not in sizes.dims or sizes.shape not in ((None,), (self.num_axes,)) or batch_dim not in x.dims:
            raise OptionError("sizes", f"needs {self.num_axes} numbers for each sequence, found {sizes}.")
        if self.out_dims and (self.declare_same_sizes_as or len(self.out_dims) != self.num_axes):
            raise OptionError("out_dims", f'needs {self.num_axes} Dims, and no "declare_same_sizes_as".')
        new = list(self.out_dims or [ctx.new_dim(f"axis{axis}", None) for axis in range(self.num_axes)])
        for axis in self.declare_same_sizes_as or {}:
            if not 0 <= axis < self.num_axes:
                raise OptionError("declare_same_sizes_as", f"{axis} is not the number of a new axis.")
            new[axis] = resolve_axis(ctx.refs[f"declare_same_sizes_as:{axis}"], "T")
        output = x.with_dims([batch_dim, *new, *x.without([batch_dim, old]).dims], time_dim=new[0])
        details = Reshape((old,), tuple(new))
        return Plan(output=output, axes=(old,), details=details, has_own_lengths=True, needs_whole_sequences=True)

    def emit(self, plan: Plan[Reshape], x: Tensor, ctx: EmitContext) -> Raw:
        sizes = integer_option("sizes", self.sizes, ctx.refs)
        raw = arrange(sizes.raw_tensor, sizes.dims, [batch_dim, *sizes.without([batch_dim]).dims])
        raw = fit_axis(raw, 1, self.num_axes)
        for axis, dim in enumerate(plan.details.new):
            give_lengths(dim, raw[:, axis], ctx)
        return _reshape_each_sequence(plan, x, ctx)
