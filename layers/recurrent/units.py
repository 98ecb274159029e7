"""The recurrent units. They have RETURNN's variable names and gate order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, final

import numpy as np

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.activations import Activation, activation_function
from tfengine.layers.recurrent.norm_lstm import NormLstm
from tfengine.layers.recurrent.unit import Initializers, Project, Unit, Weights, split_kernel, variational_dropout
from tfengine.network.protocol.arithmetic import Weight
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.layer import Param
from tfengine.options import check_range
from tfengine.tensor.tensor import Raw


def _candidate_first(stored: Raw) -> Raw:
    """Swap the first two gate blocks of the last axis, from TensorFlow's order to the back end's."""
    input_gate, candidate, *others = tf.split(stored, 4, -1)
    return tf.concat([candidate, input_gate, *others], -1)


def _with_forget_bias(bias: Raw, forget_bias: float) -> Raw:
    return bias + tf.repeat([0.0, 0.0, forget_bias, 0.0], bias.shape[0] // 4) if forget_bias else bias


def _clip(x: Raw, limit: float | None) -> Raw:
    return x if limit is None else tf.clip_by_value(x, -limit, limit)


class _Lstm(Unit):
    """The standard LSTM step. Subclasses differ in how they store their weights."""

    @property
    def is_plain_lstm(self) -> bool:
        return True

    def step(
        self, x: Raw, state: Sequence[Raw], recurrent: Any, project: Project, ctx: EmitContext
    ) -> tuple[Raw, list[Raw]]:
        output, cell = ctx.arithmetic.lstm_cell(x, project(state[1], recurrent), state[0])
        return output, [cell, output]


@final
@dataclass(frozen=True, kw_only=True)
class NativeLstm(_Lstm):
    """An LSTM. `rec_weight_dropout` drops recurrent weights, with one mask for all steps.

    The mask is shared along each axis of the weights, [H, 4H], for which `rec_weight_dropout_shape` has a 1.
    """

    rec_weight_dropout: float = 0.0
    rec_weight_dropout_shape: Sequence[int | None] | None = None
    forget_bias: float = 0.0

    def __post_init__(self) -> None:
        check_range(self, "rec_weight_dropout", least=0, below=1)

    def params(self, inputs: int, width: int, init: Initializers) -> dict[str, Param]:
        gates, given = [width] * 4, self.rec_weight_dropout_shape or (1, 1)
        if len(given) != 2 or given[0] not in (None, 1, width) or given[1] not in (None, 1, 4 * width):
            raise OptionError(
                "unit_opts", f'"rec_weight_dropout_shape" does not fit the weights, {[width, 4 * width]}.'
            )
        return {
            "W": Param([inputs, 4 * width], init.forward, parts=[[inputs], gates]),
            "W_re": Param([width, 4 * width], init.recurrent, parts=[[width], gates]),
            "b": Param([4 * width], init.bias_or(0.0), parts=[gates]),
        }

    def weights(self, ctx: EmitContext) -> Weights:
        recurrent, rate = ctx.weight("W_re"), self.rec_weight_dropout
        if rate and ctx.training:
            matrix = recurrent.matrix()
            given = self.rec_weight_dropout_shape or matrix.shape
            shape = [size or whole for size, whole in zip(given, matrix.shape, strict=True)]
            noise = ctx.uniform(shape, "recurrent weights", by_loop_step=False)
            recurrent = Weight(matrix * (tf.cast(noise >= rate, tf.float32) / (1 - rate)))
        if "W" in ctx.params:
            for_input, bias = ctx.weight("W"), ctx.params["b"]
        else:  # the layer has no input projection
            gates = ctx.params["W_re"].shape[1]
            for_input, bias = Weight(tf.eye(gates)), tf.zeros([gates])
        return Weights(for_input, _with_forget_bias(bias, self.forget_bias), recurrent)


@final
@dataclass(frozen=True)
class LowMemoryLstm(_Lstm):
    """An LSTM with one matrix for input and state. It needs as much memory as the others. Its state is "c" alone."""

    @property
    def visible_state_names(self) -> tuple[str, ...]:
        return ("c",)

    def params(self, inputs: int, width: int, init: Initializers) -> dict[str, Param]:
        gates = [width] * 4
        return {
            "W": Param([inputs + width, 4 * width], init.for_kernel(inputs), parts=[[inputs, width], gates]),
            "b": Param([4 * width], init.bias_or(0.0), parts=[gates]),
        }

    def weights(self, ctx: EmitContext) -> Weights:
        kernel = ctx.weight("W").matrix()
        for_input, recurrent = split_kernel(kernel, kernel.shape[1] // 4)
        return Weights(Weight(for_input), ctx.params["b"], Weight(recurrent))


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
        for_input, recurrent = split_kernel(kernel, kernel.shape[1] // 4)
        return Weights(Weight(for_input), _with_forget_bias(bias, getattr(self, "forget_bias", 1.0)), Weight(recurrent))


@dataclass(frozen=True, kw_only=True)
class StandardLstm(_OneKernelLstm):
    """An LSTM with the variables of TensorFlow's LSTMCell.

    With `use_peepholes`, the gates also see the cell. `num_proj`, which has to be `n_out`, adds a projection of the
    output. `cell_clip` and `proj_clip` limit the absolute values of the cell and of that projection.
    """

    forget_bias: float = 1.0
    activation: Activation = "tanh"
    use_peepholes: bool = False
    cell_clip: float | None = None
    num_proj: int | None = None
    proj_clip: float | None = None

    def __post_init__(self) -> None:
        activation_function(self.activation)
        check_range(self, "cell_clip", "proj_clip", least=0)
        if self.proj_clip is not None and not self.num_proj:
            raise OptionError("proj_clip", 'needs "num_proj".')

    @property
    def is_plain_lstm(self) -> bool:
        has_extras = self.use_peepholes or self.num_proj or self.cell_clip is not None
        return self.activation in ("tanh", None) and not has_extras

    def params(self, inputs: int, width: int, init: Initializers) -> dict[str, Param]:
        params = super().params(inputs, width, init)
        if self.use_peepholes:
            params |= {f"{self.cell_name}/w_{gate}_diag": Param([width], init.recurrent) for gate in "ifo"}
        if self.num_proj:
            if self.num_proj != width:
                raise OptionError("unit_opts", f'"num_proj" has to equal "n_out", which is {width}.')
            params[f"{self.cell_name}/projection/kernel"] = Param([width, width], init.recurrent)
        return params

    def step(
        self, x: Raw, state: Sequence[Raw], recurrent: Any, project: Project, ctx: EmitContext
    ) -> tuple[Raw, list[Raw]]:
        if self.is_plain_lstm:
            return super().step(x, state, recurrent, project, ctx)

        def gate(name: str, summed: Raw, cell: Raw) -> Raw:
            if self.use_peepholes:
                summed += ctx.params[f"{self.cell_name}/w_{name}_diag"] * cell
            return tf.sigmoid(summed)

        activation, old = activation_function(self.activation or "tanh"), state[0]
        candidate, for_input, for_forget, for_output = tf.split(x + project(state[1], recurrent), 4, -1)
        cell = gate("f", for_forget, old) * old + gate("i", for_input, old) * activation(candidate)
        cell = _clip(cell, self.cell_clip)
        output = gate("o", for_output, cell) * activation(cell)
        if self.num_proj:
            output = _clip(project(output, ctx.weight(f"{self.cell_name}/projection/kernel")), self.proj_clip)
        return output, [cell, output]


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

    zoneout_factor_cell: float = 0.0
    zoneout_factor_output: float = 0.0
    use_zoneout_output: bool | None = None

    def __post_init__(self) -> None:
        check_range(self, "zoneout_factor_cell", "zoneout_factor_output", least=0, below=1)

    @property
    def is_plain_lstm(self) -> bool:
        return False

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
@dataclass(frozen=True, kw_only=True)
class Gru(Unit):
    """A gated recurrent unit."""

    state_names = ("h",)

    activation: Activation = "tanh"

    def __post_init__(self) -> None:
        activation_function(self.activation)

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
        gates_input, gates_state = split_kernel(ctx.weight("gru_cell/gates/kernel").matrix(), width)
        candidate_input, candidate_state = split_kernel(ctx.weight("gru_cell/candidate/kernel").matrix(), width)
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
        activation = activation_function(self.activation or "tanh")
        candidate = activation(for_candidate + project(reset * old, recurrent[1]))
        new = candidate + update * (old - candidate)
        return new, [new]


@final
@dataclass(frozen=True, kw_only=True)
class BasicRnn(Unit):
    """An Elman network: the new state is the activation of an affine map of the input and the old state."""

    state_names = ("h",)

    activation: Activation = "tanh"

    def __post_init__(self) -> None:
        activation_function(self.activation)

    def params(self, inputs: int, width: int, init: Initializers) -> dict[str, Param]:
        return {
            "basic_rnn_cell/kernel": Param([inputs + width, width], init.for_kernel(inputs)),
            "basic_rnn_cell/bias": Param([width], init.bias_or(0.0)),
        }

    def weights(self, ctx: EmitContext) -> Weights:
        kernel = ctx.weight("basic_rnn_cell/kernel").matrix()
        for_input, recurrent = split_kernel(kernel, kernel.shape[1])
        return Weights(Weight(for_input), ctx.params["basic_rnn_cell/bias"], Weight(recurrent))

    def step(
        self, x: Raw, state: Sequence[Raw], recurrent: Any, project: Project, ctx: EmitContext
    ) -> tuple[Raw, list[Raw]]:
        new = activation_function(self.activation or "tanh")(x + project(state[0], recurrent))
        return new, [new]


@final
@dataclass(frozen=True, kw_only=True)
class RecurrentHighway(Unit):
    """A recurrent highway network: each step passes the state through `depth` highway layers with coupled gates.

    `dropout` applies to the state that the matmuls read, with one mask for each sequence. `transform_bias` is the
    initial bias of the first layer's gate.
    """

    state_names = ("h",)

    depth: int = 5
    dropout: float = 0.0
    dropout_seed: int | None = None
    transform_bias: float | None = None

    def __post_init__(self) -> None:
        check_range(self, "depth", least=1)
        check_range(self, "dropout", least=0, below=1)

    def params(self, inputs: int, width: int, init: Initializers) -> dict[str, Param]:
        bias = np.repeat([0.0, self.transform_bias or 0.0], width) if init.bias is None else init.bias
        layers = {f"rhn_cell/depth_{level}/W": Param([width, 2 * width], init.recurrent) for level in range(self.depth)}
        return {"W": Param([inputs, 2 * width], init.forward), "b": Param([2 * width], bias), **layers}

    def weights(self, ctx: EmitContext) -> Weights:
        layers = [ctx.weight(f"rhn_cell/depth_{level}/W") for level in range(self.depth)]
        return Weights(ctx.weight("W"), ctx.params["b"], layers)

    def step(
        self, x: Raw, state: Sequence[Raw], recurrent: Any, project: Project, ctx: EmitContext
    ) -> tuple[Raw, list[Raw]]:
        (hidden,) = state
        for level, weight in enumerate(recurrent):
            summed = project(variational_dropout(hidden, self.dropout, f"state {self.dropout_seed}", ctx), weight)
            candidate, gate = tf.split(summed + x if level == 0 else summed, 2, -1)
            hidden += tf.sigmoid(gate) * (tf.tanh(candidate) - hidden)
        return hidden, [hidden]


UNITS: dict[str, type[Unit]] = {
    **dict.fromkeys(
        ["lstm", "lstmp", "nativelstm", "nativelstm2", "lstmblock", "lstmblockfused", "cudnnlstm", "vanillalstm"],
        NativeLstm,
    ),
    "nativelstmlowmem": LowMemoryLstm,
    "standardlstm": StandardLstm,
    "basiclstm": BasicLstm,
    "zoneoutlstm": ZoneoutLstm,
    "layernormvariantslstm": NormLstm,
    "gru": Gru,
    "basicrnn": BasicRnn,
    "rhn": RecurrentHighway,
}
