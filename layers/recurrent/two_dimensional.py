"""An LSTM over the grid of a source and a target sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.linear import input_size
from tfengine.network.protocol.arithmetic import Weight
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.initializers import Initializer
from tfengine.network.protocol.layer import MultiSourceLayer, Param, Plan
from tfengine.network.protocol.layout import arrange
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.axes import resolve_axis
from tfengine.tensor.tensor import Raw

_Row = tuple[Raw, Raw]
"""The cells and the outputs for one target position and all source positions, each [S, B, H]."""


@final
@dataclass(frozen=True, kw_only=True)
class TwoDLstmLayer(MultiSourceLayer):
    """Runs a two-dimensional LSTM over all pairs of a frame of the first source and a frame of the second.

    Each pair continues the states of the previous frame of either source, which a fifth gate mixes. The output has
    the frames of the second source, which in a loop is one step. `pooling` reduces the frames of the first.

    RETURNN runs this layer only on a GPU, and its results have not been compared with these.
    """

    layer_class = "twod_lstm"
    makes_features = True
    variable_scope = "rec-twod/"

    pooling: Literal["last", "max", "average", "weighted"] = "last"
    forward_weights_init: Initializer | None = None
    recurrent_weights_init: Initializer | None = None

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        if len(sources) != 2 or any(x.sparse for x in sources):
            raise OptionError("from", "needs exactly two dense sources.")
        source, target = sources
        steps, width = ctx.steps_through(target), ctx.out_size
        times = [resolve_axis(source, "T"), *([] if steps else [resolve_axis(target, "T")])]
        for x, time in ((source, times[:1]), (target, times[1:])):
            if set(x.dims) != {batch_dim, *time, x.feature_dim}:
                raise OptionError("from", f"needs just a batch, a time and a feature axis, found {x}.")
        given = [init for init in (self.recurrent_weights_init, self.forward_weights_init) if init is not None]
        init, inputs = [*given, "glorot_uniform"][0], [input_size(source), input_size(target)]
        params = {name: Param([width, 5 * width], init) for name in ("Vh_re", "Vv_re")}
        params["W_re"] = Param([sum(inputs), 5 * width], init, parts=[inputs, [width] * 5])
        if self.pooling == "weighted":
            params["W_att"] = Param([inputs[1], width], init)
        return Plan(
            output=Tensor(ctx.path, [*(dim for dim in target.dims if dim != target.feature_dim), ctx.out_dim]),
            params=params,
            axes=tuple(times),
            steps=steps,
            stays_in_loop=True,
            folds_beam=True,
            needs_whole_sequences=True,
        )

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        return super().guess_output([], ctx)

    def first_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        return dict.fromkeys("ch", tf.zeros([ctx.size(batch_dim), ctx.size(plan.axes[0]), plan.output.dim]))

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return True

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        source_time, *target_time = plan.axes
        source, target = (
            arrange(x.raw_tensor, x.dims, [*time, batch_dim, *x.without([*time, batch_dim]).dims])
            for x, time in zip(sources, ([source_time], target_time), strict=True)
        )
        for_source, for_target = tf.split(ctx.params["W_re"], [source.shape[-1], target.shape[-1]])
        valid = (tf.range(ctx.size(source_time))[:, None] < ctx.lengths(source_time))[..., None]
        from_source = ctx.arithmetic.project(source, Weight(for_source))

        def advance(before: _Row, frame: Raw) -> _Row:
            return _next_row(from_source + ctx.arithmetic.project(frame, Weight(for_target)), before, valid, ctx)

        if plan.steps:
            cells, outputs = advance((_swap(ctx.state["c"]), _swap(ctx.state["h"])), target)
            ctx.state.update(c=_swap(cells), h=_swap(outputs))
        else:
            zeros = _swap(self.first_state(plan, ctx)["c"])
            _, outputs = _scan(advance, target, (zeros, zeros))
        pooled = self._pool(outputs, valid, target, ctx)
        return arrange(pooled, [*target_time, batch_dim, plan.output.dims[-1]], plan.output.dims)

    def _pool(self, outputs: Raw, valid: Raw, target: Raw, ctx: EmitContext) -> Raw:
        """Reduce `outputs` [..., S, B, H], which is zero where `valid` [S, B, 1] is false, to [..., B, H]."""
        count = tf.reduce_sum(tf.cast(valid, tf.float32), 0)
        if self.pooling == "average":
            return tf.reduce_sum(outputs, -3) / tf.maximum(count, 1.0)
        if self.pooling == "last":
            is_last = tf.equal(tf.range(1.0, tf.cast(tf.shape(valid)[0] + 1, tf.float32))[:, None, None], count)
            return tf.reduce_sum(tf.where(is_last, outputs, 0.0), -3)
        takes_part = valid if ctx.batch_invariant else tf.ones_like(valid)
        if self.pooling == "max":
            return tf.where(count > 0, tf.reduce_max(tf.where(takes_part, outputs, -1.0), -3), 0.0)
        query = tf.expand_dims(ctx.arithmetic.project(target, ctx.weight("W_att")), -3)
        energies = tf.where(takes_part, tf.reduce_sum(outputs * query, -1, keepdims=True), tf.float32.min)
        return tf.reduce_sum(tf.nn.softmax(energies, -3) * outputs, -3)


def _swap(raw: Raw) -> Raw:
    return tf.transpose(raw, [1, 0, 2])


def _next_row(projected: Raw, above: _Row, valid: Raw, ctx: EmitContext) -> _Row:
    """Compute one row of the grid from its projected inputs [S, B, 5H] and the previous row."""

    def advance(left: _Row, place: tuple[Raw, Raw, Raw]) -> _Row:
        summed, cell_above, is_valid = place
        *gates, candidate = tf.split(summed + ctx.arithmetic.project(left[1], ctx.weight("Vh_re")), 5, -1)
        input_gate, forget_gate, share_of_above, output_gate = map(tf.sigmoid, gates)
        previous = share_of_above * cell_above + (1 - share_of_above) * left[0]
        cell = tf.where(is_valid, input_gate * tf.tanh(candidate) + forget_gate * previous, 0.0)
        return cell, output_gate * tf.tanh(cell)

    projected += ctx.arithmetic.project(above[1], ctx.weight("Vv_re"))
    zeros = tf.zeros([tf.shape(valid)[1], above[0].shape[-1]])
    return _scan(advance, (projected, above[0], valid), (zeros, zeros))


def _scan(advance: Callable[[_Row, Any], _Row], inputs: Any, first: _Row) -> _Row:
    """Return the states after each slice of `inputs`, stacked. Unlike `tf.scan` alone, it takes inputs of length 0."""

    def step(state: _Row, one: Any) -> _Row:
        cell, output = (tf.ensure_shape(part, first[0].shape) for part in advance(state, one))
        return cell, output

    padded = tf.nest.map_structure(lambda raw: tf.pad(raw, [[0, 1], *[[0, 0]] * (len(raw.shape) - 1)]), inputs)
    cells, outputs = tf.scan(step, padded, first)
    return cells[:-1], outputs[:-1]
