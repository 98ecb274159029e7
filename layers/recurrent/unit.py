"""The protocol of a recurrent unit: a frozen dataclass of its `unit_opts`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from tfengine.backend import tf
from tfengine.network.protocol.arithmetic import Weight
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.initializers import Initializer, Sampler, stack_initializers
from tfengine.network.protocol.layer import Param
from tfengine.tensor.tensor import Raw

Project = Callable[[Raw, Weight], Raw]
"""A function that multiplies a part of the state, [..., H], by a weight, [H, out]."""


class Initializers(NamedTuple):
    """The initializers of a unit's input weights, recurrent weights and bias."""

    forward: Initializer
    recurrent: Initializer
    bias: Initializer | None

    def for_kernel(self, inputs: int) -> Initializer | Sampler:
        """Return the initializer of a joint matrix: its first `inputs` rows take the input, and the rest the state."""
        if self.forward is self.recurrent:
            return self.recurrent
        return stack_initializers(self.forward, inputs, self.recurrent)

    def bias_or(self, default: float) -> Initializer:
        return default if self.bias is None else self.bias


class Weights(NamedTuple):
    """A unit's weights. The layer applies `input` and `bias`, to all steps at once if it can.

    `recurrent` is whatever the unit's own `step` needs.
    """

    input: Weight
    bias: Raw
    recurrent: Any


class Unit(ABC):
    """A recurrent cell, such as an LSTM or a GRU."""

    state_names: ClassVar[tuple[str, ...]] = ("c", "h")

    @property
    def visible_state_names(self) -> tuple[str, ...]:
        """The parts of the state that "initial_state" sets, and that other layers can read after a sequence."""
        return self.state_names

    @property
    def is_plain_lstm(self) -> bool:
        """Whether `step` is the standard LSTM, so that the back end's LSTM can run whole sequences instead."""
        return False

    @abstractmethod
    def params(self, inputs: int, width: int, init: Initializers) -> dict[str, Param]:
        """Return the parameters for `inputs` input features and a state of `width` features."""

    @abstractmethod
    def weights(self, ctx: EmitContext) -> Weights:
        """Arrange the parameters for `step`. This runs once, before any loop."""

    @abstractmethod
    def step(
        self, x: Raw, state: Sequence[Raw], recurrent: Any, project: Project, ctx: EmitContext
    ) -> tuple[Raw, list[Raw]]:
        """Compute one step from the projected input `x`. Return the output and the new state, each part [..., H]."""


def split_kernel(kernel: Raw, width: int) -> list[Raw]:
    """Split a joint matrix into the rows for the input and the last `width` rows, which are for the state."""
    return tf.split(kernel, [kernel.shape[0] - width, width])


def variational_dropout(x: Raw, rate: float, role: str, ctx: EmitContext) -> Raw:
    """Apply dropout to `x` [..., H] in training, with a mask for each sequence that is the same in all steps."""
    if not (rate and ctx.training):
        return x
    # A row's noise depends on its position alone, so it stays the same when ended sequences leave the packed rows.
    keep = ctx.uniform(tf.shape(x), role, by_loop_step=False) >= rate
    return tf.ensure_shape(x * (tf.cast(keep, x.dtype) / (1 - rate)), x.shape)
