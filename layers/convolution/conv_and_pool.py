"""Convolution and pooling over one to three axes."""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.activations import LOWEST, Activated, Activation, activate
from tfengine.layers.convolution.filters import Filtering
from tfengine.layers.convolution.windows import Padding, Window, make_windows
from tfengine.layers.linear import input_size
from tfengine.network.protocol.arithmetic import WindowAxis, run_strided, shape_of, slide
from tfengine.network.protocol.contexts import EmitContext, InferContext, LayerContext
from tfengine.network.protocol.layer import Layer, Param, Plan
from tfengine.network.protocol.layout import arrange
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import resolve_axes
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import AUTO, Raw

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class _Sliding(Layer):
    """What convolution and pooling share.

    The output's axes are: batch, those that the window does not slide along, those that it does, and feature.
    """

    dilation_rate: int | Sequence[int] = 1
    in_spatial_dims: Sequence[Dim | str] | None = None
    out_spatial_dims: Sequence[Dim] | None = None
    use_time_mask: bool = False

    @property
    @abstractmethod
    def windows(self) -> list[Window]: ...

    def _infer_sliding(self, x: Tensor, dims: Sequence[Dim], feature: Dim, params: dict[str, Param], name: str) -> Plan:
        if x.sparse or x.feature_dim is None or batch_dim not in x.dims:
            raise UserError('the input needs a batch axis and a feature axis. Embed labels with a "linear" layer.')
        if not 1 <= len(dims) == len(self.windows) <= 3 or any(dim not in x.spatial_dims for dim in dims):
            raise UserError(
                f"the window has {len(self.windows)} axes, but has to slide along {list(dims)}. "
                'Give it one size for each, up to three, or choose among them with "in_spatial_dims".'
            )
        formulas = [window.output_dim(dim) for window, dim in zip(self.windows, dims, strict=True)]
        # RETURNN's names for the axes that change, which published configs use.
        formulas = [new if new in dims else new.with_alias(f"{name}:conv:s{n}") for n, new in enumerate(formulas)]
        named = self.out_spatial_dims or formulas
        if [dim.size for dim in named] != [dim.size for dim in formulas]:
            raise OptionError("out_spatial_dims", f"{list(named)} does not fit the output's axes, {formulas}.")
        if any(dim.size == 0 for dim in formulas):
            raise UserError(f'the window is larger than the axes {list(dims)}. Shrink it, or use "padding": "same".')
        others = [dim for dim in x.spatial_dims if dim not in dims]
        time = named[dims.index(x.time_dim)] if x.time_dim in dims else AUTO
        return Plan(
            output=x.with_dims([batch_dim, *others, *named, feature], time_dim=time, feature_dim=feature),
            params=params,
            axes=tuple(dims),
            new_dims={dim: formula for dim, formula in zip(named, formulas, strict=True) if dim.is_dynamic()},
            needs_whole_sequences=True,
        )

    def _arranged(self, plan: Plan, x: Tensor, ctx: EmitContext) -> tuple[Raw, list[WindowAxis]]:
        """Return the value of `x` as [batch, other axes, window axes, feature], and how the window slides on it."""
        first = len(x.dims) - len(plan.axes) - 1
        order = [*plan.output.dims[:first], *plan.axes, *(dim for dim in x.dims if dim == x.feature_dim)]
        raw, masked, axes = arrange(x.raw_tensor, x.dims, order), self._masked_axes(plan, ctx), []
        sizes, skips_padding = shape_of(raw)[first:-1], ctx.skips_padding and ctx.arithmetic.skips_rows
        for window, old, new, size in zip(self.windows, plan.axes, plan.output.dims[first:-1], sizes, strict=True):
            lengths = x.lengths[old] if old in masked else None
            is_alone = ctx.batch_invariant and lengths is not None  # each sequence is padded as if it were alone
            axis = WindowAxis(
                size=window.size,
                stride=window.stride,
                dilation=window.dilation,
                outputs=ctx.size(new),
                left=window.left_padding(lengths if is_alone else size, dynamic=old.is_dynamic()),
                lengths=lengths,
                needed=ctx.lengths(new) if skips_padding and new.is_dynamic() else None,
            )
            axes.append(axis)
        return raw, axes

    def _masked_axes(self, plan: Plan, ctx: EmitContext) -> list[Dim]:
        """Return the window axes on which the batch's padding has to be masked."""
        dynamic = {dim: window for dim, window in zip(plan.axes, self.windows, strict=True) if dim.is_dynamic()}
        if ctx.batch_invariant:
            return [dim for dim, window in dynamic.items() if window.reads_past_end]
        return list(dynamic) if self.use_time_mask else []


@final
@dataclass(frozen=True, kw_only=True)
class ConvLayer(Activated, Filtering, _Sliding):
    """Convolves over one to three axes: `in_spatial_dims`, by default all but batch and feature.

    It has a bias by default from `behavior_version` 10 on. `input_expand_dims`, `input_add_feature_dim` and
    `input_split_feature_dim` reshape the input first. Features always come last, whatever layout
    `auto_use_channel_first` would have RETURNN choose on a GPU. It reads the batch's padding only if
    `batch_invariant` is False and `use_time_mask` is not set.

    `filter` and `bias` may name layers to use in place of parameters. The filter's axes are found by their Dims or
    sizes, after `filter_perm` has reordered them as `transpose` would.
    """

    layer_class = "conv"
    makes_features = True

    padding: Padding
    strides: int | Sequence[int] = 1
    groups: int = 1
    with_bias: bool | None = None
    activation: Activation = None
    auto_use_channel_first: bool = False  # RETURNN's choice between two layouts of the same values
    input_expand_dims: int = 0
    input_split_feature_dim: int | None = None
    input_add_feature_dim: bool = False

    @property
    def windows(self) -> list[Window]:
        return make_windows(self.filter_sizes, self.strides, self.dilation_rate, self.padding)

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        check_range(self, "strides", "dilation_rate", "groups", "input_split_feature_dim", least=1)
        check_range(self, "padding", least=0)
        check_range(self, "input_expand_dims", least=0, below=4)
        x, dims = self._with_added_axes(x, ctx)
        if input_size(x) % self.groups or ctx.out_size % self.groups:
            raise OptionError("groups", f"{self.groups} must divide both {x.dim} inputs and {ctx.out_size} outputs.")
        shape = [*self.filter_sizes, input_size(x) // self.groups, ctx.out_size]
        with_bias = bool(self.bias) or ctx.behavior_version >= 10 if self.with_bias is None else self.with_bias
        if not with_bias and (not isinstance(self.bias_init, float) or self.bias_init):
            log.warning(f'layer "{ctx.path}": "bias_init" has no effect without "with_bias": True.')
        plan = self._infer_sliding(x, dims, ctx.out_dim, self.own_params("W", shape, with_bias, ctx), ctx.name)
        return replace(plan, details=self.filter_axes([shape[-2], ctx.out_dim], ctx))

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        raw, axes = self._arranged(plan, self._with_added_axes(x, ctx)[0], ctx)
        weight = self.filter_weight("W", plan.details, [dim.size for dim in plan.details], ctx)
        relu = self.activation == "relu"
        raw = ctx.arithmetic.convolve(raw, weight, self.bias_values(ctx), axes, groups=self.groups, relu=relu)
        return raw if relu else activate(self.activation, plan.output, raw, ctx)

    def _with_added_axes(self, x: Tensor, ctx: LayerContext) -> tuple[Tensor, list[Dim]]:
        """Return `x` as the three `input_*` options reshape it, and the axes to slide along."""
        dims = list(x.spatial_dims if self.in_spatial_dims is None else resolve_axes(x, self.in_spatial_dims))
        if not (self.input_expand_dims or self.input_split_feature_dim or self.input_add_feature_dim):
            return x, dims
        added = [Dim.generate(ctx.path, f"added{index}", 1, DimKind.Spatial) for index in range(self.input_expand_dims)]
        features = [dim for dim in x.dims if dim == x.feature_dim]
        if split := self.input_split_feature_dim:
            if input_size(x) % split:
                raise OptionError("input_split_feature_dim", f"{split} must divide the {x.dim} input features.")
            added.append(features[0] // split)
            features = [Dim.generate(ctx.path, "channel", split, DimKind.Feature)]
        if self.input_add_feature_dim or not features:
            added, features = added + features, [Dim.generate(ctx.path, "unit", 1, DimKind.Feature)]
        kept = [dim for dim in x.dims if dim != x.feature_dim]
        result, raw = x.with_dims([*kept, *added, *features], feature_dim=features[0]), x.raw_tensor
        if raw is not None:
            raw = arrange(raw, x.dims, sorted(x.dims, key=lambda dim: dim == x.feature_dim))
            raw = tf.reshape(raw, [*shape_of(raw)[: len(kept)], *result.batch_shape[len(kept) :]])
        return result.with_value(raw), dims + added


@final
@dataclass(frozen=True, kw_only=True)
class PoolLayer(_Sliding):
    """Takes the maximum or the mean of each window. `strides` defaults to `pool_size`.

    Axes, padding and `use_channel_first` are as for `conv`.
    """

    layer_class = "pool"

    mode: Literal["max", "avg"]
    pool_size: Sequence[int]
    padding: Padding = "valid"
    strides: int | Sequence[int] | None = None
    use_channel_first: bool = False  # RETURNN's choice between two layouts of the same values

    @property
    def windows(self) -> list[Window]:
        return make_windows(self.pool_size, self.strides or self.pool_size, self.dilation_rate, self.padding)

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        check_range(self, "pool_size", "strides", "dilation_rate", least=1)
        check_range(self, "padding", least=0)
        input_size(x)  # raises unless the input has a feature axis of known size
        dims = x.spatial_dims if self.in_spatial_dims is None else resolve_axes(x, self.in_spatial_dims)
        return self._infer_sliding(x, dims, x.feature_dim or x.dims[-1], {}, ctx.name)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        raw, axes = self._arranged(plan, x, ctx)

        def pool(padded: Raw) -> Raw:
            kind = self.mode.upper()
            return run_strided(
                axes, lambda strides, rates: tf.nn.pool(padded, self.pool_size, kind, strides, dilations=rates)
            )

        def pooled(values: Raw, masked: float, added: float) -> Raw:
            """`added` fills the padding of the windows. With `batch_invariant`, that of the batch counts as such."""
            return slide(values, axes, pool, (added if ctx.batch_invariant else masked, added))

        if self.mode == "max":
            maxima = pooled(raw, LOWEST, 0 if self.padding == "same_static" else LOWEST)
            # A window wholly in the padding would overflow the next layer.
            return tf.where(maxima > LOWEST, maxima, 0.0) if self._masked_axes(plan, ctx) else maxima
        means = pooled(raw, 0, 0)
        if self.padding != "same":
            return means
        # The frames that "same" adds do not count towards a mean.
        return tf.math.divide_no_nan(means, pooled(tf.ones_like(raw), 1, 0))
