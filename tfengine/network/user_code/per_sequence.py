"""Run users' code so that each sequence gets the result that it would get alone.

The code first runs on the batch. If its ops turn out to reach across frames or sequences, that result is dropped, and
it runs in a loop over the sequences, each cut to its own lengths.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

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
    """`compute(inputs, ctx)`, which `output` describes."""
    with stateless_noise(ctx):
        return _as_if_alone(compute, list(inputs), output, ctx) if ctx.batch_invariant else compute(list(inputs), ctx)


def _as_if_alone(compute: Compute, inputs: list[Tensor], output: Tensor, ctx: EmitContext) -> Raw:
    graph, scope = tf.compat.v1.get_default_graph(), _WatchedScope(ctx.build.scope)
    own = [dim for dim in output.dynamic_dims if not scope.knows(dim)]
    first_op, before = len(graph.get_operations()), _count_effects(ctx.build)
    on_batch = compute(inputs, replace(ctx, build=replace(ctx.build, scope=scope)))
    found = Locality.NONLOCAL if scope.gave_size else locality(graph.get_operations()[first_op:])
    if found is Locality.FINITE:
        return on_batch
    # Code that moves running statistics, keeps a state or sums up the batch has no result for one sequence.
    if _undo_effects(ctx.build, before) or (found is Locality.NONLOCAL and batch_dim not in output.dims):
        return compute([x.with_value(zero_padding(x)) for x in inputs], ctx)
    if found is Locality.SINGULAR:
        return with_finite_padding(lambda safe: compute(safe, ctx), inputs, output, ctx)
    log.debug(f'layer "{ctx.path}": its code reaches across frames or sequences, so it runs once for each sequence')
    return _for_each_sequence(compute, [fill_ended_rows(x, ctx) for x in inputs], output, own, ctx)


def _count_effects(build: Build) -> list[int]:
    return [len(effects) for effects in (build.reports, build.dumps, build.batch_states, build.assignments)]


def _undo_effects(build: Build, before: list[int]) -> bool:
    """Whether there were any since `before` was counted. An assignment needs no undoing: the next replaces it."""
    had_any = _count_effects(build) != before
    del build.reports[before[0] :], build.dumps[before[1] :], build.batch_states[before[2] :]
    return had_any


class _WatchedScope(LengthScope):
    """Notes whether a padded size was asked for."""

    def __init__(self, parent: LengthScope) -> None:
        super().__init__(parent=parent)
        self._watched, self.gave_size = parent, False

    def define(self, dim: Dim, lengths: Raw, size: Raw) -> None:
        self._watched.define(dim, lengths, size)

    def size(self, dim: Dim) -> Raw:
        self.gave_size |= dim.size is None
        return super().size(dim)


class _SequenceScope(LengthScope):
    """A batch that holds one row of the parent's, with no padding."""

    def __init__(self, parent: LengthScope, row: Raw) -> None:
        super().__init__(parent=parent)
        self._row = row
        self._one = tf.minimum(parent.size(batch_dim), 1)  # no constant, so that static shapes are as in a batch

    def _root_lengths(self, dim: Dim) -> Raw:
        return self._lengths[dim] if dim in self._lengths else super()._root_lengths(dim)[self._row : self._row + 1]

    def _root_size(self, dim: Dim) -> Raw:
        return self._one if dim == batch_dim else self._sizes.get(dim, self._root_lengths(dim)[0])

    def has_defined(self, dim: Dim) -> bool:
        return dim in self._lengths


def _for_each_sequence(
    compute: Compute, inputs: list[Tensor], output: Tensor, own: Sequence[Dim], ctx: EmitContext
) -> Raw:
    """`own` are the axes whose lengths the code decides."""
    scope, readers, dynamic = ctx.build.scope, list(map(_sequence_reader, inputs)), output.dynamic_dims
    static = output.without([batch_dim, *dynamic])
    order, count = [batch_dim, *dynamic, *static.dims], scope.size(batch_dim)
    found_logits: list[Logits | None] = []
    name = tf.get_current_name_scope() or "sequence"

    def step(row: Raw, frames: Raw, sizes: Raw) -> tuple[Raw, Raw, Raw]:
        alone = _SequenceScope(scope, row)
        build = replace(ctx.build, scope=alone, row=row, masks={})
        with tf.name_scope(name):  # a loop's body starts without one, and an error finds its layer by it
            raw = compute([read(row, alone) for read in readers], replace(ctx, build=build, running=None))
        raw = arrange(raw, output.dims, order)
        found_logits.append(logits := logits_of(raw))
        cuts = [slice(alone.lengths(dim)[0] if dim in own and alone.has_defined(dim) else None) for dim in dynamic]
        raw = (logits.raw if logits else raw)[(0, *cuts)]
        shape = tf.shape(raw)[: len(dynamic)]
        flat = tf.reshape(raw, [tf.reduce_prod(shape), *static.batch_shape])
        return row + 1, frames.write(row, flat), sizes.write(row, shape)

    frames = tf.TensorArray(output.dtype, count, infer_shape=False, element_shape=[None, *static.batch_shape])
    sizes = tf.TensorArray(tf.int32, count, element_shape=[len(dynamic)])
    _, frames, sizes = tf.while_loop(lambda row, *_: row < count, step, (0, frames, sizes))
    lengths = dict(zip(dynamic, tf.unstack(sizes.stack(), len(dynamic), 1), strict=True))
    for dim in own:
        scope.define_by_lengths(dim, lengths[dim])
    raw = _padded(frames.concat(), lengths, scope) if dynamic else frames.concat()
    raw = tf.ensure_shape(raw, [dim.size for dim in order])
    return arrange(replace(logits, raw=raw).activate() if (logits := found_logits[-1]) else raw, order, output.dims)


def _sequence_reader(x: Tensor) -> Callable[[Raw, LengthScope], Tensor]:
    order = sorted(x.dims, key=lambda dim: dim != batch_dim)
    read_row = (
        slice_reader(x.with_dims(order).with_value(arrange(x.raw_tensor, x.dims, order)))
        if batch_dim in order
        else None
    )

    def read(row: Raw, alone: LengthScope) -> Tensor:
        raw = arrange(read_row(row), order[1:], x.dims) if read_row else x.raw_tensor
        cuts = tuple(slice(alone.size(dim) if dim.size is None else None) for dim in x.dims)
        if None in x.batch_shape:
            raw = move_with_logits(raw, lambda value: value[cuts], x.dims, x.dims)
        return alone.bind(x, raw)

    return read


def _padded(frames: Raw, lengths: dict[Dim, Raw], scope: LengthScope) -> Raw:
    """[B, *dynamic axes, ...] from the frames of all sequences, end to end."""
    dims, is_valid = [batch_dim, *lengths], True
    for dim, found in lengths.items():
        # Code may change a length without saying so, and leave that to a "reinterpret_data" layer.
        size = tf.where(tf.reduce_all(tf.equal(found, scope.lengths(dim))), scope.size(dim), tf.reduce_max(found))
        is_valid &= arrange(tf.sequence_mask(found, size), [batch_dim, dim], dims)
    numbers = tf.reshape(tf.cumsum(tf.cast(tf.reshape(is_valid, [-1]), tf.int32)), tf.shape(is_valid))
    with_zeros = tf.concat([tf.zeros([1, *frames.shape[1:]], frames.dtype), frames], 0)
    return tf.gather(with_zeros, tf.where(is_valid, numbers, 0))
