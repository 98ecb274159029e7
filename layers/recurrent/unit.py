"""The protocol of a recurrent unit: a frozen dataclass of its `unit_opts`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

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
    is_plain_lstm: ClassVar[bool] = False
    """Whether `step` is the standard LSTM, so that the back end's LSTM can run whole sequences instead."""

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
