"""An LSTM with layer normalisation at any of several places."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.activations import Activation, activation_function
from tfengine.layers.recurrent.unit import Initializers, Project, Unit, Weights, split_kernel, variational_dropout
from tfengine.network.protocol.arithmetic import Weight
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.layer import Param
from tfengine.options import check_range
from tfengine.tensor.tensor import Raw

_GATES = ("i_gate", "j_gate", "f_gate", "o_gate")


@final
@dataclass(frozen=True, kw_only=True)
class NormLstm(Unit):
    """An LSTM with layer normalisation.

    It can normalise the projections of the input and of the state separately (`global_norm`), their sum
    (`global_norm_joined`), each gate (`per_gate_norm`), the cell (`cell_norm`) and the output (`hidden_norm`).
    `forget_bias` is added to the initial values of the biases. `with_concat` stores one matrix for input and state.

    `dropout` applies to the candidate and `dropout_h` to the previous output, with one mask for each sequence.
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
    activation: Activation = "tanh"
    with_concat: bool = False
    dropout: float = 0.0
    dropout_h: float = 0.0
    dropout_seed: int | None = None

    def __post_init__(self) -> None:
        activation_function(self.activation)
        check_range(self, "dropout", "dropout_h", least=0, below=1)
        if self.with_concat and self.global_norm:
            raise OptionError("with_concat", 'needs "global_norm": False.')

    def params(self, inputs: int, width: int, init: Initializers) -> dict[str, Param]:
        if self.with_concat:
            params = {"W_ff_re": Param([inputs + width, 4 * width], init.for_kernel(inputs))}
        else:
            params = {"W_ff": Param([inputs, 4 * width], init.forward)}
            params["W_re"] = Param([width, 4 * width], init.recurrent)
        if not (self.global_norm or self.global_norm_joined or self.per_gate_norm):
            name = "bias_ff_re" if self.with_concat else "bias_ff"
            params[name] = Param([4 * width], np.repeat([0, 0, self.forget_bias, 0], width))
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
        if self.with_concat:
            kernel = ctx.weight("W_ff_re").matrix()
            for_input, recurrent = split_kernel(kernel, kernel.shape[1] // 4)
            return Weights(Weight(for_input), ctx.params.get("bias_ff_re"), Weight(recurrent))
        return Weights(ctx.weight("W_ff"), ctx.params.get("bias_ff"), ctx.weight("W_re"))

    def step(
        self, x: Raw, state: Sequence[Raw], recurrent: Any, project: Project, ctx: EmitContext
    ) -> tuple[Raw, list[Raw]]:
        params, activation = ctx.params, activation_function(self.activation or "tanh")

        def norm(raw: Raw, place: str) -> Raw:
            if f"gamma_{place}" not in params:
                return raw
            mean, variance = tf.nn.moments(raw, [-1], keepdims=True)
            scaled = (raw - mean) * tf.math.rsqrt(variance + self.variance_epsilon) * params[f"gamma_{place}"]
            return scaled + params.get(f"beta_{place}", 0.0)

        previous = variational_dropout(state[1], self.dropout_h, f"output {self.dropout_seed}", ctx)
        summed = norm(norm(x, "input_below") + norm(project(previous, recurrent), "state_below"), "lstm_in")
        input_gate, candidate, forget_gate, output_gate = map(norm, tf.split(summed, 4, -1), _GATES)
        candidate = variational_dropout(activation(candidate), self.dropout, f"candidate {self.dropout_seed}", ctx)
        plain = tf.sigmoid(forget_gate) * state[0] + tf.sigmoid(input_gate) * candidate
        cell = norm(plain, "new_c")
        output = norm(tf.sigmoid(output_gate) * activation(cell if self.cell_norm_in_output else plain), "new_h")
        return output, [cell, output]
