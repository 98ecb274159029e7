"""Dot products and matmuls over named axes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.axes.indexing import gather
from tfengine.network.protocol.alignment import match_axes
from tfengine.network.protocol.contexts import EmitContext, InferContext, LayerContext
from tfengine.network.protocol.layer import MultiSourceLayer, Plan
from tfengine.network.protocol.layout import arrange, fill_padding, zero_padding
from tfengine.network.protocol.operations import Contraction, Fusable
from tfengine.network.protocol.padding import has_zero_padding
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.axes import Axes, resolve_axes
from tfengine.tensor.tensor import Raw

log = logging.getLogger(__name__)
_UNSET = "default"  # None is taken: it selects no axis


class _Roles(NamedTuple):
    """The role of each axis in a dot product. `summed` and `shared` map the second source's axes to the first's."""

    summed: dict[Dim, Dim]
    shared: dict[Dim, Dim]
    own_left: tuple[Dim, ...]
    own_right: tuple[Dim, ...]


def contract(left: Tensor, right: Tensor, same: Mapping[Dim, Dim], output: Sequence[Dim], ctx: EmitContext) -> Raw:
    """Multiply two tensors and sum over the axes that `output` lacks. `same` maps axes of `right` to `left`'s."""
    right_dims = [same.get(dim, dim) for dim in right.dims]
    kept = [dim for dim in output if dim in left.dims or dim in right_dims]
    return arrange(
        ctx.arithmetic.contract((left.raw_tensor, left.dims), (right.raw_tensor, right_dims), kept), kept, output
    )


def _as_one_hot(x: Tensor) -> Tensor:
    """Describe labels as one-hot vectors. Any other tensor stays as it is."""
    return x.with_type("float32").with_dims([*x.dims, x.sparse_dim], feature_dim=x.sparse_dim) if x.sparse_dim else x


def _look_up(left: Tensor, right: Tensor, roles: _Roles, output: Tensor) -> Raw:
    """Multiply one-hot labels by a dense tensor, as a gather."""
    ((right_axis, left_axis),) = roles.summed.items()
    axis = right_axis if left.sparse else left_axis
    right = right.replacing(roles.shared).with_value(
        right.raw_tensor, {roles.shared.get(dim, dim): lengths for dim, lengths in right.lengths.items()}
    )
    labels, table = (left, right) if left.sparse else (right, left)
    indices = labels.with_value(tf.cast(zero_padding(labels), tf.int32))
    return gather(table, axis, indices, output.dims)


@final
@dataclass(frozen=True, kw_only=True)
class DotLayer(Fusable, MultiSourceLayer[_Roles]):
    """Multiplies two sources and sums over `reduce`, or over `red1` of the first and `red2` of the second.

    The output has the axes that both share, then those of the first alone (`var1`), then of the second (`var2`).
    Padding is left out of the sum, unless both `use_mask` and `batch_invariant` are False. One source may hold labels,
    which count as one-hot vectors. Before `behavior_version` 3, the defaults are those of a matmul, and
    `add_var2_if_empty` adds an axis of size 1. `debug` logs the role of each axis.
    """

    layer_class = "dot"
    takes_extra_axes = True

    reduce: Axes | None = None
    red1: Axes | None = None
    red2: Axes | None = None
    var1: Axes | None = _UNSET
    var2: Axes | None = _UNSET
    add_var2_if_empty: bool | None = None
    use_mask: bool = True
    debug: bool = False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan[_Roles]:
        if len(sources) != 2 or all(x.sparse for x in sources):
            raise OptionError("from", "needs exactly two sources, of which at least one is dense.")
        left, right = map(_as_one_hot, sources)
        roles = self._axis_roles(left, right, ctx)
        for x, summed in zip(sources, (roles.summed.values(), roles.summed), strict=True):
            if x.sparse and list(summed) != [x.sparse_dim]:
                raise OptionError("reduce", f"has to be just the labels of {x}.")
        dims = [*(dim for dim in left.dims if dim in roles.shared.values()), *roles.own_left, *roles.own_right]
        if not roles.own_right and self._is_positional(ctx) and self.add_var2_if_empty is not False:
            dims.append(ctx.new_dim("var2", 1))
        time = next((x.time_dim for x in sources if x.time_dim in dims), None)
        return Plan(
            output=Tensor(ctx.path, dims, right.dtype if sources[0].sparse else left.dtype, time_dim=time),
            details=roles,
        )

    def ignores_padding(self, plan: Plan[_Roles], x: Tensor | None) -> bool:
        return self.use_mask and all(
            ours == theirs for ours, theirs in plan.details.shared.items() if ours.is_dynamic()
        )

    def operation(self, plan: Plan[_Roles]) -> Contraction | None:
        roles = plan.details
        if not self.use_mask or not set(roles.own_right).isdisjoint(roles.summed.values()):
            return None
        return Contraction(pairs=roles.summed | roles.shared, summed=tuple(roles.summed.values()))

    def emit(self, plan: Plan[_Roles], sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        (left, right), roles = sources, plan.details
        if self.debug:
            over, shared = list(roles.summed.values()), list(roles.shared.values())
            log.info(f'layer "{ctx.path}": sums over {over}, shares {shared}, and gives {plan.output.describe()}')
        if left.sparse or right.sparse:
            return _look_up(left, right, roles, plan.output)
        is_masked = ctx.batch_invariant and any(has_zero_padding(x, list(roles.summed)) for x in sources)
        is_masked = is_masked and all(ours == theirs for theirs, ours in roles.summed.items())
        if (self.use_mask or ctx.batch_invariant) and not is_masked:
            left = left.with_value(fill_padding(left, 0, list(roles.summed.values())))
            right = right.with_value(fill_padding(right, 0, list(roles.summed)))
        # With a square matrix, the output has an axis of `right` that `left` sums over under the same name.
        renamed = {dim: dim.copy(same_as_self=False) for dim in roles.summed.values() if dim in roles.own_right}
        left = left.replacing(renamed).with_value(left.raw_tensor)
        summed = {theirs: renamed.get(ours, ours) for theirs, ours in roles.summed.items()}
        return contract(left, right, summed | roles.shared, plan.output.dims, ctx)

    def _is_positional(self, ctx: LayerContext) -> bool:
        """Whether the axes default to those of a matmul, by position, as they do before behavior_version 3."""
        gave_var = (self.var1, self.var2) != (_UNSET, _UNSET)
        return ctx.behavior_version < 3 and "auto" not in (self.var1, self.var2) and (gave_var or self.reduce is None)

    def _axis_roles(self, left: Tensor, right: Tensor, ctx: LayerContext) -> _Roles:
        summed = self._summed_axes(left, right, ctx)
        left_rest, right_rest = left.without(summed.values()), right.without(summed)
        if not self._is_positional(ctx) and any(var in (_UNSET, "auto") for var in (self.var1, self.var2)):
            shared = {dim: dim for dim in right_rest.dims if dim in left_rest.dims}
            if ctx.behavior_version < 14:
                shared = match_axes(right_rest, left_rest, stretch=False)
            return _Roles(summed, shared, left_rest.without(shared.values()).dims, right_rest.without(shared).dims)
        own_left = resolve_axes(left, -2 if self.var1 == _UNSET else self.var1)
        own_right = resolve_axes(right, -1 if self.var2 == _UNSET else self.var2)
        if set(own_left) - set(left_rest.dims) or set(own_right) - set(right_rest.dims):
            raise UserError('an axis cannot be both summed over and kept. Change "var1" or "var2".')
        left_rest, right_rest = left_rest.without(own_left), right_rest.without(own_right)
        shared = match_axes(right_rest, left_rest, named_by_size=True, stretch=False)
        if not len(shared) == len(left_rest.dims) == len(right_rest.dims):
            raise UserError(
                f"the remaining axes {list(left_rest.dims)} and {list(right_rest.dims)} do not pair up. "
                'List those of one source alone in "var1" or "var2".'
            )
        return _Roles(summed, shared, own_left, own_right)

    def _summed_axes(self, left: Tensor, right: Tensor, ctx: LayerContext) -> dict[Dim, Dim]:
        """Return the axes to sum over, as a map from those of `right` to those of `left`."""
        given: list[Any] = [self.red1, self.red2]
        if self.reduce is not None:
            if given != [None, None]:
                raise OptionError("reduce", 'contradicts "red1" and "red2". Keep one form.')
            given = [self.reduce, self.reduce]
        elif self._is_positional(ctx):
            given = [default if axes is None else axes for axes, default in zip(given, (-1, -2), strict=True)]
        of_left, of_right = resolve_axes(left, given[0]), resolve_axes(right, given[1])
        if not of_left or [dim.size for dim in of_left] != [dim.size for dim in of_right]:
            raise OptionError(
                "reduce", f"must select axes of the same sizes, found {list(of_left)} and {list(of_right)}."
            )
        return dict(zip(of_right, of_left, strict=True))
