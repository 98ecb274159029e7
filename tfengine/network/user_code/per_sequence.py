"""Run users' code so that each sequence gets the result that it would get alone.

The code first runs on the batch. If its ops turn out to reach across frames or sequences, that result is dropped, and
it runs in a loop over the sequences, each cut to its own lengths.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfengine.backend import tf
from tfengine.network.protocol.build import Build
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.layout import arrange, slice_reader, zero_padding
from tfengine.network.protocol.lengths import LengthScope
from tfengine.network.protocol.logits import Logits, logits_of, move_with_logits
from tfengine.network.protocol.padding import fill_ended_rows, with_finite_padding
from tfengine.network.user_code.locality import Locality, locality
from tfengine.network.user_code.random_ops import stateless_noise
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw

log = logging.getLogger(__name__)
Compute = Callable[[list[Tensor], EmitContext], Raw]


def run_user_code(compute: Compute, inputs: Sequence[Tensor], output: Tensor, ctx: EmitContext) -> Raw:
    """Return `compute(inputs, ctx)`, which `output` describes, with repeatable noise and batch-invariant if asked."""
    with stateless_noise(ctx):
        if ctx.batch_invariant:
            return _run_batch_invariant(compute, list(inputs), output, ctx)
        return compute(list(inputs), ctx)


def _run_batch_invariant(compute: Compute, inputs: list[Tensor], output: Tensor, ctx: EmitContext) -> Raw:
    """Emit the code on the batch and, if its ops are not safe there, again in the cheapest way that is."""
    graph, scope = tf.compat.v1.get_default_graph(), _SizeTrackingScope(ctx.build.scope)
    new_dims = [dim for dim in output.dynamic_dims if not scope.knows(dim)]
    first_op, effects_before = len(graph.get_operations()), _count_effects(ctx.build)
    on_batch = compute(inputs, replace(ctx, build=replace(ctx.build, scope=scope)))
    found = Locality.NONLOCAL if scope.size_was_read else locality(graph.get_operations()[first_op:])
    if found is Locality.FINITE:
        return on_batch
    had_effects = _count_effects(ctx.build) != effects_before
    _undo_effects(ctx.build, effects_before)
    # Code that updates running statistics, keeps a state or reduces the batch has no result for a single sequence.
    if had_effects or (found is Locality.NONLOCAL and batch_dim not in output.dims):
        return compute([x.with_value(zero_padding(x)) for x in inputs], ctx)
    if found is Locality.SINGULAR:
        return with_finite_padding(lambda safe: compute(safe, ctx), inputs, output, ctx)
    log.debug(f'layer "{ctx.path}": its code reaches across frames or sequences, so it runs once for each sequence')
    return _run_per_sequence(compute, [fill_ended_rows(x, ctx) for x in inputs], output, new_dims, ctx)


class _EffectCounts(NamedTuple):
    reports: int
    dumps: int
    batch_states: int
    assignments: int


def _count_effects(build: Build) -> _EffectCounts:
    return _EffectCounts(len(build.reports), len(build.dumps), len(build.batch_states), len(build.assignments))


def _undo_effects(build: Build, before: _EffectCounts) -> None:
    """Drop the effects added since `before` was counted. Assignments stay, as emitting again replaces them."""
    del build.reports[before.reports :]
    del build.dumps[before.dumps :]
    del build.batch_states[before.batch_states :]


class _SizeTrackingScope(LengthScope):
    """A view of a scope that records whether a padded size was read."""

    def __init__(self, parent: LengthScope) -> None:
        super().__init__(parent=parent)
        self._tracked, self.size_was_read = parent, False

    def define(self, dim: Dim, lengths: Raw, size: Raw) -> None:
        self._tracked.define(dim, lengths, size)

    def size(self, dim: Dim) -> Raw:
        if dim.size is None:
            self.size_was_read = True
        return super().size(dim)


class _SequenceScope(LengthScope):
    """The scope of a batch that holds one row of the parent's batch, with no padding."""

    def __init__(self, parent: LengthScope, row: Raw) -> None:
        super().__init__(parent=parent)
        self._row = row
        self._one = tf.minimum(parent.size(batch_dim), 1)  # not a constant, so that static shapes are as in a batch

    def _root_lengths(self, dim: Dim) -> Raw:
        return self._lengths[dim] if dim in self._lengths else super()._root_lengths(dim)[self._row : self._row + 1]

    def _root_size(self, dim: Dim) -> Raw:
        return self._one if dim == batch_dim else self._sizes.get(dim, self._root_lengths(dim)[0])

    def has_defined(self, dim: Dim) -> bool:
        """Return whether the code has defined the lengths of `dim` for this sequence."""
        return dim in self._lengths


def _run_per_sequence(
    compute: Compute, inputs: list[Tensor], output: Tensor, new_dims: Sequence[Dim], ctx: EmitContext
) -> Raw:
    """Run the code in a while loop over the sequences, and pad its results. It decides the lengths of `new_dims`."""
    scope, readers, dynamic = ctx.build.scope, [_sequence_reader(x) for x in inputs], output.dynamic_dims
    static = output.without([batch_dim, *dynamic])
    order, batch_size = [batch_dim, *dynamic, *static.dims], scope.size(batch_dim)
    name_scope = tf.get_current_name_scope() or "sequence"
    logits: Logits | None = None

    def step(row: Raw, frames: Raw, sizes: Raw) -> tuple[Raw, Raw, Raw]:
        nonlocal logits
        row_scope = _SequenceScope(scope, row)
        build = replace(ctx.build, scope=row_scope, row=row, masks={})
        with tf.name_scope(name_scope):  # a loop's body starts without one, and an error finds its layer by it
            raw = compute([read(row, row_scope) for read in readers], replace(ctx, build=build, running=None))
        raw = arrange(raw, output.dims, order)
        logits = logits_of(raw)
        if logits:  # record only the logits: the value is recomputed from them after the loop
            raw = logits.raw
        cuts = []
        for dim in dynamic:
            has_new_length = dim in new_dims and row_scope.has_defined(dim)
            cuts.append(slice(row_scope.lengths(dim)[0]) if has_new_length else slice(None))
        raw = raw[(0, *cuts)]
        shape = tf.shape(raw)[: len(dynamic)]
        flat = tf.reshape(raw, [tf.reduce_prod(shape), *static.batch_shape])
        return row + 1, frames.write(row, flat), sizes.write(row, shape)

    frames = tf.TensorArray(output.dtype, batch_size, infer_shape=False, element_shape=[None, *static.batch_shape])
    sizes = tf.TensorArray(tf.int32, batch_size, element_shape=[len(dynamic)])
    _, frames, sizes = tf.while_loop(lambda row, *_: row < batch_size, step, (0, frames, sizes))
    lengths = dict(zip(dynamic, tf.unstack(sizes.stack(), len(dynamic), 1), strict=True))
    for dim in new_dims:
        scope.define_by_lengths(dim, lengths[dim])
    raw = _pad_sequences(frames.concat(), lengths, scope) if dynamic else frames.concat()
    raw = tf.ensure_shape(raw, [dim.size for dim in order])
    if logits:
        raw = replace(logits, raw=raw).activate()
    return arrange(raw, order, output.dims)


def _sequence_reader(x: Tensor) -> Callable[[Raw, LengthScope], Tensor]:
    """Return a function that gives one row of `x`, without its padding, as a batch of one sequence."""
    order, read_row = sorted(x.dims, key=lambda dim: dim != batch_dim), None
    if batch_dim in order:
        read_row = slice_reader(x.with_dims(order).with_value(arrange(x.raw_tensor, x.dims, order)))

    def read(row: Raw, row_scope: LengthScope) -> Tensor:
        raw = arrange(read_row(row), order[1:], x.dims) if read_row else x.raw_tensor
        cuts = tuple(slice(row_scope.size(dim) if dim.size is None else None) for dim in x.dims)
        if None in x.batch_shape:
            raw = move_with_logits(raw, lambda value: value[cuts], x.dims, x.dims)
        return row_scope.bind(x, raw)

    return read


def _pad_sequences(frames: Raw, lengths: dict[Dim, Raw], scope: LengthScope) -> Raw:
    """Turn the concatenated `frames` [N, ...] of all sequences into [B, *dynamic axes, ...], padded with zeros."""
    dims, is_valid = [batch_dim, *lengths], True
    for dim, found in lengths.items():
        # Code may change a length without saying so, and leave that to a "reinterpret_data" layer.
        size = tf.where(tf.reduce_all(tf.equal(found, scope.lengths(dim))), scope.size(dim), tf.reduce_max(found))
        is_valid &= arrange(tf.sequence_mask(found, size), [batch_dim, dim], dims)
    # Valid frames are numbered from 1, and the padding reads a frame of zeros at index 0.
    numbers = tf.reshape(tf.cumsum(tf.cast(tf.reshape(is_valid, [-1]), tf.int32)), tf.shape(is_valid))
    with_zeros = tf.concat([tf.zeros([1, *frames.shape[1:]], frames.dtype), frames], 0)
    return tf.gather(with_zeros, tf.where(is_valid, numbers, 0))
