"""Emit recurrent layers in a form that ONNX has: its LSTM op or a plain loop, instead of packed frames."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tfengine.backend import tf
from tfengine.network.plan.nodes import Stage
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.protocol.arithmetic import Frames
from tfengine.network.protocol.capabilities import Cell, HasInitialState, RunsCell
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import AnyLayer, Layer, Plan
from tfengine.tensor import Tensor
from tfengine.tensor.tensor import Raw


class LstmPlaceholder(NamedTuple):
    """Marks where ONNX's LSTM op is to be inserted: its `arguments` in order, and placeholders for its `results`."""

    arguments: Sequence[Raw]
    results: Sequence[Raw]
    width: int
    direction: str


def with_portable_recurrence(plan: NetworkPlan, lstms: list[LstmPlaceholder]) -> NetworkPlan:
    """Return the plan with each recurrent layer replaced by one that ONNX supports. Emitting it fills `lstms`."""
    nodes = dict(plan.nodes)
    for path, node in plan.layers.items():
        if isinstance(node.layer, RunsCell):
            portable = _PortableRecurrentLayer(layer=node.layer, lstms=lstms)
            stages = [Stage(portable, node.plan), *node.stages[1:]]
            nodes[path] = replace(node, stages=stages, parsed=replace(node.parsed, layer=portable))
    return replace(plan, nodes=nodes)


@dataclass(frozen=True, kw_only=True)
class _PortableRecurrentLayer(HasInitialState, Layer):
    """Wraps a recurrent layer, and computes the same with ops that can be converted to ONNX."""

    layer_class = "rec"

    layer: AnyLayer
    lstms: list[LstmPlaceholder]

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        return self.layer.infer(x, ctx)

    def first_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        return self.layer.first_state(plan, ctx)

    def first_output(self, plan: Plan, ctx: EmitContext) -> Raw | None:
        return self.layer.first_output(plan, ctx) if isinstance(self.layer, HasInitialState) else None

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        layer = self.layer
        assert isinstance(layer, RunsCell)

        def scan(frames: Frames, first: list[Raw]) -> tuple[Raw, list[Raw]]:
            cell = layer.cell(ctx)
            if cell.is_plain_lstm and not x.sparse and ctx.loop_step is None:
                return self._as_onnx_lstm(frames, first, cell)
            return self._as_loop(frames, first, cell, ctx)

        return layer.emit_with_scan(plan, x, ctx, scan)

    def _as_onnx_lstm(self, frames: Frames, first: list[Raw], lstm: Cell) -> tuple[Raw, list[Raw]]:
        """Add an `LstmPlaceholder` for `frames`. Return the outputs [T, B, width] and the last state."""

        def in_onnx_order(values: Raw) -> Raw:
            candidate, input_gate, forget_gate, output_gate = tf.split(values, 4, -1)
            return tf.transpose(tf.concat([input_gate, output_gate, forget_gate, candidate], -1))[None]

        width, (cell, hidden) = lstm.bias.shape[0] // 4, first
        bias = tf.concat([in_onnx_order(lstm.bias), tf.zeros([1, 4 * width])], 1)
        arguments = [
            frames.time_first(),
            in_onnx_order(lstm.input_weights.matrix()),
            in_onnx_order(lstm.recurrent_weights.matrix()),
            bias,
            frames.lengths,
            hidden[None],
            cell[None],
        ]
        shapes = ([None, 1, None, width], [1, None, width], [1, None, width])
        outputs, hidden, cell = results = [tf.compat.v1.placeholder(tf.float32, shape) for shape in shapes]
        direction = "reverse" if frames.reverse else "forward"
        self.lstms.append(LstmPlaceholder(list(map(tf.identity, arguments)), results, width, direction))
        return tf.squeeze(outputs, 1), [tf.squeeze(cell, 0), tf.squeeze(hidden, 0)]

    def _as_loop(self, frames: Frames, first: list[Raw], cell: Cell, ctx: EmitContext) -> tuple[Raw, list[Raw]]:
        """Run the cell over all `frames`. Return the outputs [T, B, width] and the last state.

        In its padding frames, a sequence keeps its state.
        """
        projected = ctx.arithmetic.project(frames.time_first(), cell.input_weights, cell.bias)
        steps = tf.shape(projected)[0]

        def body(step: Raw, state: list[Raw], outputs: Raw) -> tuple[Raw, list[Raw], Raw]:
            frame = steps - 1 - step if frames.reverse else step
            output, new = cell.step(tf.gather(projected, frame), state)
            runs = (frame < frames.lengths)[:, None]
            kept = [tf.ensure_shape(tf.where(runs, now, old), old.shape) for now, old in zip(new, state, strict=True)]
            return step + 1, kept, outputs.write(step, tf.where(runs, output, 0.0))

        start = (0, first, tf.TensorArray(tf.float32, steps, element_shape=first[-1].shape))
        _, last, outputs = tf.while_loop(lambda step, *_: step < steps, body, start)
        return tf.gather(outputs.stack(), steps - 1 - tf.range(steps)) if frames.reverse else outputs.stack(), last


def lstm_nodes(onnx: Any, lstms: Sequence[LstmPlaceholder]) -> Iterator[Any]:
    """Yield the ONNX node for each placeholder."""
    for lstm in lstms:
        arguments, results = ([raw.name for raw in raws] for raws in (lstm.arguments, lstm.results))
        options: Mapping[str, Any] = {"hidden_size": lstm.width, "direction": lstm.direction}
        yield onnx.helper.make_node("LSTM", arguments, results, f"{lstm.results[0].op.name}/LSTM", **options)
