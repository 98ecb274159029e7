"""The recurrent units. They have RETURNN's variable names and gate order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, final

from tfengine.backend import tf
from tfengine.layers.recurrent.norm_lstm import NormLstm
from tfengine.layers.recurrent.unit import Initializers, Project, Unit, Weights
from tfengine.network.protocol.arithmetic import Weight
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.layer import Param
from tfengine.options import check_range
from tfengine.tensor.tensor import Raw


def _split_kernel(kernel: Raw, width: int) -> list[Raw]:
    """Split a joint matrix into the rows for the input and the last `width` rows, which are for the state."""
    return tf.split(kernel, [kernel.shape[0] - width, width])


def _candidate_first(stored: Raw) -> Raw:
    """Swap the first two gate blocks of the last axis, from TensorFlow's order to the back end's."""
    input_gate, candidate, *others = tf.split(stored, 4, -1)
    return tf.concat([candidate, input_gate, *others], -1)


def _with_forget_bias(bias: Raw, forget_bias: float) -> Raw:
    return bias + tf.repeat([0.0, 0.0, forget_bias, 0.0], bias.shape[0] // 4) if forget_bias else bias


class _Lstm(Unit):
    """The standard LSTM step. Subclasses differ in how they store their weights."""

    is_plain_lstm = True

    def step(
        self, x: Raw, state: Sequence[Raw], recurrent: Any, project: Project, ctx: EmitContext
    ) -> tuple[Raw, list[Raw]]:
        output, cell = ctx.arithmetic.lstm_cell(x, project(state[1], recurrent), state[0])
        return output, [cell, output]


@final
@dataclass(frozen=True, kw_only=True)
class NativeLstm(_Lstm):
    """An LSTM. `rec_weight_dropout` drops recurrent weights, with one mask for all steps."""

    rec_weight_dropout: float = 0.0
    forget_bias: float = 0.0

    def __post_init__(self) -> None:
        check_range(self, "rec_weight_dropout", least=0, below=1)

    def params(self, inputs: int, width: int, init: Initializers) -> dict[str, Param]:
        gates = [width] * 4
        return {
            "W": Param([inputs, 4 * width], init.forward, parts=[[inputs], gates]),
            "W_re": Param([width, 4 * width], init.recurrent, parts=[[width], gates]),
            "b": Param([4 * width], init.bias_or(0.0), parts=[gates]),
        }

    def weights(self, ctx: EmitContext) -> Weights:
        recurrent, rate = ctx.weight("W_re"), self.rec_weight_dropout
        if rate and ctx.training:
            matrix = recurrent.matrix()
            noise = ctx.uniform(matrix.shape, "recurrent weights", by_loop_step=False)
            recurrent = Weight(matrix * (tf.cast(noise >= rate, tf.float32) / (1 - rate)))
        return Weights(ctx.weight("W"), _with_forget_bias(ctx.params["b"], self.forget_bias), recurrent)


class _OneKernelLstm(_Lstm):
    """An LSTM stored as TensorFlow's LSTMCell: one kernel, with the input gate before the candidate."""

    cell_name: ClassVar[str] = "lstm_cell"

    def params(self, inputs: int, width: int, init: Initializers) -> dict[str, Param]:
        return {
            f"{self.cell_name}/kernel": Param([inputs + width, 4 * width], init.for_kernel(inputs)),
            f"{self.cell_name}/bias": Param([4 * width], init.bias_or(0.0)),
        }

    def weights(self, ctx: EmitContext) -> Weights:
        kernel = _candidate_first(ctx.weight(f"{self.cell_name}/kernel").matrix())
        bias = _candidate_first(ctx.params[f"{self.cell_name}/bias"])
        for_input, recurrent = _split_kernel(kernel, kernel.shape[1] // 4)
        return Weights(Weight(for_input), _with_forget_bias(bias, getattr(self, "forget_bias", 1.0)), Weight(recurrent))


@dataclass(frozen=True, kw_only=True)
class StandardLstm(_OneKernelLstm):
    """An LSTM with the variables of TensorFlow's LSTMCell."""

    forget_bias: float = 1.0


@final
@dataclass(frozen=True, kw_only=True)
class BasicLstm(StandardLstm):
    """An LSTM with the variables of TensorFlow's BasicLSTMCell."""

    cell_name = "basic_lstm_cell"


@final
@dataclass(frozen=True, kw_only=True)
class ZoneoutLstm(_OneKernelLstm):
    """An LSTM with zoneout: in training, each element of the state keeps its old value with a given probability.

    Outside training, the old and the new state are mixed in that proportion.

    `use_zoneout_output`, which is on from `behavior_version` 17, gives the mixed state as the output.
    """

    is_plain_lstm = False

    zoneout_factor_cell: float = 0.0
    zoneout_factor_output: float = 0.0
    use_zoneout_output: bool | None = None

    def __post_init__(self) -> None:
        check_range(self, "zoneout_factor_cell", "zoneout_factor_output", least=0, below=1)

    def step(
        self, x: Raw, state: Sequence[Raw], recurrent: Any, project: Project, ctx: EmitContext
    ) -> tuple[Raw, list[Raw]]:
        output, fresh = super().step(x, state, recurrent, project, ctx)
        mixed, factors = [], (self.zoneout_factor_cell, self.zoneout_factor_output)
        for name, old, new, factor in zip(self.state_names, state, fresh, factors, strict=True):
            share_of_old = tf.cast(ctx.uniform(tf.shape(new), name) < factor, tf.float32) if ctx.training else factor
            mixed.append(tf.ensure_shape(new + share_of_old * (old - new), new.shape))
        emits_state = ctx.behavior_version >= 17 if self.use_zoneout_output is None else self.use_zoneout_output
        return mixed[1] if emits_state else output, mixed


@final
@dataclass(frozen=True)
class Gru(Unit):
    """A gated recurrent unit."""

    state_names = ("h",)

    def params(self, inputs: int, width: int, init: Initializers) -> dict[str, Param]:
        return {
            "gru_cell/gates/kernel": Param([inputs + width, 2 * width], init.for_kernel(inputs)),
            "gru_cell/gates/bias": Param([2 * width], init.bias_or(1.0)),
            "gru_cell/candidate/kernel": Param([inputs + width, width], init.for_kernel(inputs)),
            "gru_cell/candidate/bias": Param([width], init.bias_or(0.0)),
        }

    def weights(self, ctx: EmitContext) -> Weights:
        gates_bias, candidate_bias = ctx.params["gru_cell/gates/bias"], ctx.params["gru_cell/candidate/bias"]
        width = candidate_bias.shape[0]
        gates_input, gates_state = _split_kernel(ctx.weight("gru_cell/gates/kernel").matrix(), width)
        candidate_input, candidate_state = _split_kernel(ctx.weight("gru_cell/candidate/kernel").matrix(), width)
        return Weights(
            input=Weight(tf.concat([gates_input, candidate_input], 1)),
            bias=tf.concat([gates_bias, candidate_bias], 0),
            recurrent=(Weight(gates_state), Weight(candidate_state)),
        )

    def step(
        self, x: Raw, state: Sequence[Raw], recurrent: Any, project: Project, ctx: EmitContext
    ) -> tuple[Raw, list[Raw]]:
        (old,), width = state, state[0].shape[-1]
        for_gates, for_candidate = tf.split(x, [2 * width, width], -1)
        reset, update = tf.split(tf.sigmoid(for_gates + project(old, recurrent[0])), 2, -1)
        candidate = tf.tanh(for_candidate + project(reset * old, recurrent[1]))
        new = candidate + update * (old - candidate)
        return new, [new]


UNITS: dict[str, type[Unit]] = {
    **dict.fromkeys(
        ["lstm", "lstmp", "nativelstm", "nativelstm2", "lstmblock", "lstmblockfused", "cudnnlstm"], NativeLstm
    ),
    "standardlstm": StandardLstm,
    "basiclstm": BasicLstm,
    "zoneoutlstm": ZoneoutLstm,
    "layernormvariantslstm": NormLstm,
    "gru": Gru,
}
