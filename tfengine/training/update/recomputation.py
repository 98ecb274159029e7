"""The layer option `recompute`: compute a layer's values again in the backward pass, so the first ones can be freed."""

import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any

from tfengine.backend import tf
from tfengine.backend.private import replace_op_input
from tfengine.tensor.tensor import Raw

log = logging.getLogger(__name__)
Op = Any
_READ_ONLY_SHAPES = ("Shape", "ShapeN", "Size", "Rank")


def gradients_with_recomputation(
    objective: Raw, values: Sequence[Raw], layer_of: Callable[[str], str], marked: Collection[str]
) -> list[Raw]:
    """Return `tf.gradients(objective, values)`, with the `marked` layers recomputed in the backward pass.

    `layer_of` maps the name of an op to the path of its layer.
    """
    graph, seed = objective.graph, tf.ones_like(objective)
    forward = graph.get_operations()
    gradients = tf.gradients(objective, values, seed)
    candidates = [op for op in forward if layer_of(op.name) in marked]
    for layer in sorted({layer_of(op.name) for op in candidates if _is_recurrence(op)}):
        log.warning(f'layer "{layer}": "recompute" leaves out its recurrence, which keeps its values of all steps.')
    dropped = set(filter(_is_worth_dropping, candidates))
    copies, carry_gradients = dict[Op, Op](), {seed.op}
    for op in graph.get_operations()[len(forward) :]:
        arrived = [x.op for x in op.inputs if x.op in carry_gradients]
        stale = [(index, x) for index, x in enumerate(op.inputs) if x.op in dropped]
        if arrived:
            carry_gradients.add(op)
        if not stale or op.type in _READ_ONLY_SHAPES:
            continue
        if not arrived:  # it would run at once, and its result would be kept instead
            dropped.add(op)
            continue
        for index, x in stale:
            replace_op_input(op, index, _copy(x.op, dropped, copies, after=arrived).outputs[x.value_index])
    return gradients


def _is_recurrence(op: Op) -> bool:
    """Return whether an op is a loop or cuDNN's LSTM, which are never recomputed.

    A copied while loop ignores control dependencies, so it would run early, and cuDNN's op has a state.
    """
    return "While" in op.type or op.type.startswith("CudnnRNN")


def _is_worth_dropping(op: Op) -> bool:
    """Return whether an op's outputs should be recomputed. Masks, lengths and other small values are kept."""
    is_large = any(x.dtype.is_floating and x.shape.rank != 0 for x in op.outputs)
    return is_large and bool(op.inputs) and not _is_recurrence(op) and not op.op_def.is_stateful


def _copy(wanted: Op, dropped: set[Op], copies: dict[Op, Op], *, after: list[Op]) -> Op:
    """Return a copy of `wanted`, and copy the dropped ops that it reads. The copies run only `after` those ops."""
    pending = [wanted]
    while pending:
        op = pending[-1]
        if missing := [x.op for x in op.inputs if x.op in dropped and x.op not in copies]:
            pending += missing
            continue
        if pending.pop() not in copies:
            inputs = [copies[x.op].outputs[x.value_index] if x.op in copies else x for x in op.inputs]
            with tf.control_dependencies(after):
                copies[op] = op.graph.create_op(
                    op.type, inputs, name=f"gradients/again/{op.name}", attrs=op.node_def.attr
                )
            for old, new in zip(op.outputs, copies[op].outputs, strict=True):
                new.set_shape(old.shape)
    return copies[wanted]
