"""An LSTM with layer normalisation at any of several places."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from tfengine.backend import tf
from tfengine.layers.recurrent.unit import Initializers, Project, Unit, Weights
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.layer import Param
from tfengine.tensor.tensor import Raw

_GATES = ("i_gate", "j_gate", "f_gate", "o_gate")


@final
@dataclass(frozen=True, kw_only=True)
class NormLstm(Unit):
    """An LSTM with layer normalisation.

    It can normalise the projections of the input and of the state separately (`global_norm`), their sum
    (`global_norm_joined`), each gate (`per_gate_norm`), the cell (`cell_norm`) and the output (`hidden_norm`).
    `forget_bias` is added to the initial values of the biases.
    """

    norm_gain: float = 1.0
    norm_shift: float = 0.0
    forget_bias: float = 0.0
    global_norm: bool = True
    global_norm_joined: bool = False
    per_gate_norm: bool = False
    cell_norm: bool = True
    cell_norm_in_output: bool = True
    hidden_norm: bool = False
    variance_epsilon: float = 1e-12

    def params(self, inputs: int, width: int, init: Initializers) -> dict[str, Param]:
        params = {"W_ff": Param([inputs, 4 * width], init.forward), "W_re": Param([width, 4 * width], init.recurrent)}
        if not (self.global_norm or self.global_norm_joined or self.per_gate_norm):
            params["bias_ff"] = Param([4 * width], np.repeat([0, 0, self.forget_bias, 0], width))
        sizes: dict[str, int] = {}  # of each value that is normalised
        if self.global_norm:
            sizes |= {"input_below": 4 * width, "state_below": 4 * width}
        if self.global_norm_joined:
            sizes["lstm_in"] = 4 * width
        if self.per_gate_norm:
            sizes |= dict.fromkeys(_GATES, width)
        if self.cell_norm:
            sizes["new_c"] = width
        if self.hidden_norm:
            sizes["new_h"] = width
        for place, size in sizes.items():
            shift = self.norm_shift
            if place in ("input_below", "lstm_in", "f_gate"):
                shift += self.forget_bias
            params[f"gamma_{place}"] = Param([size], self.norm_gain)
            if place != "state_below":
                params[f"beta_{place}"] = Param([size], shift)
        return params

    def weights(self, ctx: EmitContext) -> Weights:
        return Weights(ctx.weight("W_ff"), ctx.params.get("bias_ff"), ctx.weight("W_re"))

    def step(
        self, x: Raw, state: Sequence[Raw], recurrent: Any, project: Project, ctx: EmitContext
    ) -> tuple[Raw, list[Raw]]:
        params = ctx.params

        def norm(raw: Raw, place: str) -> Raw:
            if f"gamma_{place}" not in params:
                return raw
            mean, variance = tf.nn.moments(raw, [-1], keepdims=True)
            scaled = (raw - mean) * tf.math.rsqrt(variance + self.variance_epsilon) * params[f"gamma_{place}"]
            return scaled + params.get(f"beta_{place}", 0.0)

        summed = norm(norm(x, "input_below") + norm(project(state[1], recurrent), "state_below"), "lstm_in")
        input_gate, candidate, forget_gate, output_gate = map(norm, tf.split(summed, 4, -1), _GATES)
        plain = tf.sigmoid(forget_gate) * state[0] + tf.sigmoid(input_gate) * tf.tanh(candidate)
        cell = norm(plain, "new_c")
        output = norm(tf.sigmoid(output_gate) * tf.tanh(cell if self.cell_norm_in_output else plain), "new_h")
        return output, [cell, output]
