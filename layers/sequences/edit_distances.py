"""Edit distances as values: of whole sequences, and of a hypothesis that grows step by step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.axes.indexing import only_source
from tfengine.layers.losses.frames import label_sequences
from tfengine.layers.writing.printing import print_values
from tfengine.network.protocol.arithmetic import Labels, next_edit_row
from tfengine.network.protocol.capabilities import HasInitialState
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, MultiSourceLayer, Plan
from tfengine.network.protocol.layout import arrange, broadcast
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axis
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class EditDistanceLayer(MultiSourceLayer):
    """Counts the edits between the label sequences of the layers `a` and `b`. It takes no sources.

    The sequences lie along `a_spatial_dim` and `b_spatial_dim`, by default time. All other axes broadcast.
    """

    layer_class = "edit_distance"
    reference_options = ("a", "b")

    a: str
    b: str
    a_spatial_dim: Axes | None = None
    b_spatial_dim: Axes | None = None

    def reads_sources(self, *, searching: bool) -> bool:
        return False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        axes, others = [], list[Dim]()
        for option, given in (("a", self.a_spatial_dim), ("b", self.b_spatial_dim)):
            x = ctx.refs[option]
            if "int" not in x.dtype:
                raise OptionError(option, f"needs labels, found {x}.")
            axes.append(resolve_axis(x, "T" if given is None else given))
            others += [dim for dim in x.dims if dim != axes[-1] and dim not in others]
        if batch_dim not in others and any(dim.is_dynamic() for dim in axes):
            others.insert(0, batch_dim)
        return Plan(output=Tensor(ctx.path, others, "int32"), axes=tuple(axes), needs_whole_sequences=True)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        dims = plan.output.dims
        shape = tf.constant([], tf.int32) if not dims else tf.stack([ctx.size(dim) for dim in dims])

        def as_rows(x: Tensor, axis: Dim) -> Labels:
            values = broadcast(x, x.with_dims([*dims, axis]), ctx).raw_tensor
            lengths = arrange(ctx.lengths(axis), [batch_dim], dims) if axis.is_dynamic() else axis.size
            lengths = tf.reshape(tf.broadcast_to(lengths, shape), [-1])
            return Labels(tf.reshape(tf.cast(values, tf.int32), [tf.size(lengths), ctx.size(axis)]), lengths)

        edits = ctx.arithmetic.edit_distance(as_rows(ctx.refs["a"], plan.axes[0]), as_rows(ctx.refs["b"], plan.axes[1]))
        return tf.reshape(tf.cast(edits, tf.int32), shape)


@dataclass(frozen=True, kw_only=True)
class _AgainstTarget:
    """The options of a layer that compares a growing hypothesis with a whole target."""

    target: str
    blank_idx: int | None = None
    debug: bool = False

    def __post_init__(self) -> None:
        check_range(self, "blank_idx", least=0)

    def references(self) -> dict[str, str]:
        if self.target.startswith("layer:"):
            return {"target": self.target.removeprefix("layer:")}
        return {"target": f"data:{self.target}"}

    def target_time(self, ctx: InferContext) -> Dim:
        target = ctx.refs["target"]
        if not target.sparse or len(target.dims) != 2 or not target.dynamic_dims:
            remedy = 'In a loop, write "layer:base:data:<key>"'
            raise OptionError("target", f"needs a whole sequence of labels, found {target}. {remedy}.")
        return target.dynamic_dims[0]


def _ended_rows(dims: Sequence[Dim], ctx: EmitContext) -> Raw:
    """Return a mask with the axes `dims`, true for the sequences or hypotheses that ended before this step."""
    if ctx.beam and ctx.beam.dim in dims:
        return arrange(ctx.beam.ended, [ctx.beam.dim, batch_dim], dims)
    if ctx.running and set(ctx.running.dims) <= set(dims):
        return ~arrange(ctx.running.raw_tensor, ctx.running.dims, dims)
    return tf.constant(False)


@final
@dataclass(frozen=True, kw_only=True)
class EditDistanceTableLayer(_AgainstTarget, HasInitialState, Layer):
    """Gives the edit distances between the labels so far and each prefix of the `target`, from the empty one on.

    It works on the steps of a loop, or along time. The label `blank_idx` changes nothing. `debug` logs the output.
    """

    layer_class = "edit_distance_table"

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        prefixes, steps = self.target_time(ctx) + 1, ctx.steps_through(x)
        dims = [batch_dim] if steps else [batch_dim, resolve_axis(x, "T")]
        if not x.sparse or set(x.dims) != set(dims):
            raise OptionError("from", f"needs one label for each step or frame, found {x}.")
        if prefixes in dims:
            raise OptionError("from", f"runs along {prefixes}, which is the axis of the target's prefixes.")
        output = Tensor(ctx.path, [*dims, prefixes], "int32")
        return Plan(output=output, axes=tuple(dims[1:]), steps=steps, needs_whole_sequences=True)

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        if "target" not in ctx.refs:
            return None
        return Tensor(ctx.path, [batch_dim, self.target_time(ctx) + 1], "int32")

    def first_output(self, plan: Plan, ctx: EmitContext) -> Raw:
        return tf.tile(tf.range(ctx.size(plan.output.dims[-1]))[None], [ctx.size(batch_dim), 1])

    def first_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        return {"state": self.first_output(plan, ctx)}

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        target = label_sequences(ctx.refs["target"]).values

        def advance(row: Raw, labels: Raw, stays: Raw = False) -> Raw:
            if self.blank_idx is not None:
                stays |= tf.equal(labels, self.blank_idx)
            moved = next_edit_row(row, labels, target)
            return tf.ensure_shape(tf.where(tf.expand_dims(stays, -1), row, moved), row.shape)

        if plan.steps:
            dims = plan.output.dims[:-1]
            labels = tf.cast(arrange(x.raw_tensor, x.dims, dims), tf.int32)
            rows = ctx.state["state"] = advance(ctx.state["state"], labels, _ended_rows(dims, ctx))
        else:
            labels = tf.cast(arrange(x.raw_tensor, x.dims, [*plan.axes, batch_dim]), tf.int32)
            first = tf.compat.v1.placeholder_with_default(self.first_output(plan, ctx), [None, None])
            # One more step, since a scan of no steps has no shape.
            rows = tf.transpose(tf.scan(advance, tf.pad(labels, [[0, 1], [0, 0]]), first)[:-1], [1, 0, 2])
        return print_values(rows, [ctx.path, rows]) if self.debug else rows


@final
@dataclass(frozen=True, kw_only=True)
class OptimalCompletionsLayer(_AgainstTarget, MultiSourceLayer):
    """Gives, for each label, the least edit distance to the `target` that remains possible if that label comes next.

    Its source is `"prev:"` of an `edit_distance_table`. A softmax of the negated output is the soft target of optimal
    completion distillation. The label `blank_idx` costs nothing. `debug` logs the output.
    """

    layer_class = "optimal_completions"
    takes_extra_axes = True

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        rows, prefixes = only_source(sources), self.target_time(ctx) + 1
        if rows.dtype != "int32" or prefixes not in rows.dims or batch_dim not in rows.dims:
            raise OptionError("from", f'needs an "edit_distance_table" of the same target, found {rows}.')
        labels = self._label_dim(ctx)
        return Plan(output=Tensor(ctx.path, [*rows.without([prefixes]).dims, labels], "int32"), axes=(prefixes,))

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        return Tensor(ctx.path, [batch_dim, self._label_dim(ctx)], "int32") if "target" in ctx.refs else None

    def _label_dim(self, ctx: InferContext) -> Dim:
        labels = ctx.refs["target"].sparse_dim
        if labels is None or labels.size is None:
            raise OptionError("target", "needs labels whose number is known.")
        if self.blank_idx is None or self.blank_idx < labels.size:
            return labels
        return ctx.new_dim("labels", self.blank_idx + 1, DimKind.Feature)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        (prefixes,), dims, classes = plan.axes, plan.output.dims[:-1], plan.output.dims[-1].size
        target, order = label_sequences(ctx.refs["target"]), [*dims, prefixes]
        rows = tf.cast(broadcast(sources[0], sources[0].with_dims(order), ctx).raw_tensor, tf.float32)
        lengths, columns = arrange(target.lengths, [batch_dim], order), tf.range(tf.shape(rows)[-1])
        least = tf.reduce_min(tf.where(columns <= lengths, rows, tf.float32.max), -1, keepdims=True)
        # A label adds no edit if it follows one of the closest prefixes. Any other adds one.
        following = arrange(tf.pad(target.values, [[0, 0], [0, 1]]), [batch_dim, prefixes], order)
        count = tf.size(least)
        places = tf.reshape(tf.range(count), tf.shape(least)) * classes + following
        places = tf.where(tf.equal(rows, least) & (columns < lengths), places, -1)
        hits = tf.math.unsorted_segment_sum(tf.ones_like(rows), places, count * classes)
        is_free = tf.reshape(hits > 0, tf.concat([tf.shape(least)[:-1], [classes]], 0))
        is_free |= tf.expand_dims(_ended_rows(dims, ctx), -1)
        if self.blank_idx is not None:
            is_free |= tf.equal(tf.range(classes), self.blank_idx)
        distances = tf.cast(tf.where(is_free, least, least + 1), tf.int32)
        return print_values(distances, [ctx.path, distances]) if self.debug else distances
