"""The recurrent units. Each is a frozen dataclass of its `unit_opts`, with RETURNN's variable names and gate order."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, final

from tfengine.backend import tf
from tfengine.layers.recurrent.lstm import lstm
from tfengine.layers.recurrent.packing import Packing
from tfengine.network.contexts import EmitContext
from tfengine.network.initializers import Draw, Initializer, stacked
from tfengine.network.layer import Param
from tfengine.options import check_range
from tfengine.tensor.tensor import Raw


class Initializers(NamedTuple):
    forward: Initializer
    recurrent: Initializer
    bias: Initializer | None

    def for_kernel(self, inputs: int) -> Initializer | Draw:
        """For one matrix whose first rows take the input, and the rest the state."""
        return self.recurrent if self.forward is self.recurrent else stacked(self.forward, inputs, self.recurrent)

    def bias_or(self, default: float) -> Initializer:
        return default if self.bias is None else self.bias


class Unit(ABC):
    @abstractmethod
    def params(self, inputs: int, width: int, init: Initializers) -> dict[str, Param]: ...

    @abstractmethod
    def input_projection(self, ctx: EmitContext) -> tuple[Raw, Raw]:
        """The weights and the bias that are applied to all steps at once, before the loop."""

    @abstractmethod
    def run(self, projected: Raw, packing: Packing, ctx: EmitContext) -> Raw:
        """Packed outputs from packed, projected inputs."""


def _split_kernel(kernel: Raw, width: int) -> list[Raw]:
    """The rows for the input, and those for the state."""
    return tf.split(kernel, [kernel.shape[0] - width, width])


def _candidate_first(stored: Raw) -> Raw:
    input_gate, candidate, *others = tf.split(stored, 4, -1)
    return tf.concat([candidate, input_gate, *others], -1)


def _with_forget_bias(bias: Raw, forget_bias: float) -> Raw:
    return bias + tf.repeat([0.0, 0.0, forget_bias, 0.0], bias.shape[0] // 4) if forget_bias else bias


@final
@dataclass(frozen=True, kw_only=True)
class NativeLstm(Unit):
    rec_weight_dropout: float = 0.0
    forget_bias: float = 0.0

    def __post_init__(self) -> None:
        check_range(self, "rec_weight_dropout", least=0, below=1)

    def params(self, inputs: int, width: int, init: Initializers) -> dict[str, Param]:
        return {
            "W": Param([inputs, 4 * width], init.forward),
            "W_re": Param([width, 4 * width], init.recurrent),
            "b": Param([4 * width], init.bias_or(0.0)),
        }

    def input_projection(self, ctx: EmitContext) -> tuple[Raw, Raw]:
        return ctx.params["W"], _with_forget_bias(ctx.params["b"], self.forget_bias)

    def run(self, projected: Raw, packing: Packing, ctx: EmitContext) -> Raw:
        weights, rate = ctx.params["W_re"], self.rec_weight_dropout
        if rate and ctx.training:
            weights *= tf.cast(ctx.uniform(weights.shape, "recurrent weights") >= rate, tf.float32) / (1 - rate)
        return lstm(projected, weights, packing, differentiable=ctx.training)


class _OneKernelLstm(Unit):
    """An LSTM stored as TensorFlow's LSTMCell: one kernel, with the input gate before the candidate."""

    cell_name: ClassVar[str] = "lstm_cell"

    def params(self, inputs: int, width: int, init: Initializers) -> dict[str, Param]:
        return {
            f"{self.cell_name}/kernel": Param([inputs + width, 4 * width], init.for_kernel(inputs)),
            f"{self.cell_name}/bias": Param([4 * width], init.bias_or(0.0)),
        }

    def input_projection(self, ctx: EmitContext) -> tuple[Raw, Raw]:
        bias = _candidate_first(ctx.params[f"{self.cell_name}/bias"])
        return self._kernels(ctx)[0], _with_forget_bias(bias, getattr(self, "forget_bias", 1.0))

    def _kernels(self, ctx: EmitContext) -> list[Raw]:
        kernel = ctx.params[f"{self.cell_name}/kernel"]
        return _split_kernel(_candidate_first(kernel), kernel.shape[1] // 4)


@dataclass(frozen=True, kw_only=True)
class StandardLstm(_OneKernelLstm):
    forget_bias: float = 1.0

    def run(self, projected: Raw, packing: Packing, ctx: EmitContext) -> Raw:
        return lstm(projected, self._kernels(ctx)[1], packing, differentiable=ctx.training)


@final
@dataclass(frozen=True, kw_only=True)
class BasicLstm(StandardLstm):
    cell_name = "basic_lstm_cell"


@final
@dataclass(frozen=True, kw_only=True)
class ZoneoutLstm(_OneKernelLstm):
    """In training, each part of the state keeps its old value at random. Otherwise old and new are mixed."""

    zoneout_factor_cell: float = 0.0
    zoneout_factor_output: float = 0.0
    use_zoneout_output: bool | None = None

    def __post_init__(self) -> None:
        check_range(self, "zoneout_factor_cell", "zoneout_factor_output", least=0, below=1)

    def run(self, projected: Raw, packing: Packing, ctx: EmitContext) -> Raw:
        weights = self._kernels(ctx)[1]
        width = weights.shape[0]
        emits_state = ctx.behavior_version >= 17 if self.use_zoneout_output is None else self.use_zoneout_output

        def share_of_old(factor: float, role: str) -> Raw:
            shape = [tf.shape(projected)[0], width]
            shares = tf.cast(ctx.uniform(shape, role) < factor, tf.float32) if ctx.training else tf.fill(shape, factor)
            return tf.ensure_shape(shares, [None, width])

        def step(x: Raw, old_output: Raw, old_cell: Raw, output: Raw, cell: Raw) -> tuple[Raw, list[Raw]]:
            candidate, *gates = tf.split(x + tf.matmul(output, weights), 4, 1)
            input_gate, forget_gate, output_gate = map(tf.sigmoid, gates)
            new_cell = tf.tanh(candidate) * input_gate + cell * forget_gate
            new_output = tf.tanh(new_cell) * output_gate
            state = [new_output + old_output * (output - new_output), new_cell + old_cell * (cell - new_cell)]
            return state[0] if emits_state else new_output, state

        shares = [share_of_old(self.zoneout_factor_output, "output"), share_of_old(self.zoneout_factor_cell, "cell")]
        return packing.scan(step, [projected, *shares], [width, width])


@final
@dataclass(frozen=True)
class Gru(Unit):
    def params(self, inputs: int, width: int, init: Initializers) -> dict[str, Param]:
        return {
            "gru_cell/gates/kernel": Param([inputs + width, 2 * width], init.for_kernel(inputs)),
            "gru_cell/gates/bias": Param([2 * width], init.bias_or(1.0)),
            "gru_cell/candidate/kernel": Param([inputs + width, width], init.for_kernel(inputs)),
            "gru_cell/candidate/bias": Param([width], init.bias_or(0.0)),
        }

    def input_projection(self, ctx: EmitContext) -> tuple[Raw, Raw]:
        biases = [ctx.params[f"gru_cell/{part}/bias"] for part in ("gates", "candidate")]
        return tf.concat([kernels[0] for kernels in self._kernels(ctx)], 1), tf.concat(biases, 0)

    def run(self, projected: Raw, packing: Packing, ctx: EmitContext) -> Raw:
        gate_weights, candidate_weights = (kernels[1] for kernels in self._kernels(ctx))
        width = gate_weights.shape[0]

        def step(x: Raw, state: Raw) -> tuple[Raw, list[Raw]]:
            for_gates, for_candidate = tf.split(x, [2 * width, width], 1)
            reset, update = tf.split(tf.sigmoid(for_gates + tf.matmul(state, gate_weights)), 2, 1)
            candidate = tf.tanh(for_candidate + tf.matmul(reset * state, candidate_weights))
            state = candidate + update * (state - candidate)
            return state, [state]

        return packing.scan(step, [projected], [width])

    @staticmethod
    def _kernels(ctx: EmitContext) -> list[list[Raw]]:
        kernels = [ctx.params[f"gru_cell/{part}/kernel"] for part in ("gates", "candidate")]
        return [_split_kernel(kernel, kernels[1].shape[1]) for kernel in kernels]


UNITS: dict[str, type[Unit]] = {
    **dict.fromkeys(
        ["lstm", "lstmp", "nativelstm", "nativelstm2", "lstmblock", "lstmblockfused", "cudnnlstm"], NativeLstm
    ),
    "standardlstm": StandardLstm,
    "basiclstm": BasicLstm,
    "zoneoutlstm": ZoneoutLstm,
    "gru": Gru,
}
