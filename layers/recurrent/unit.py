"""The protocol of a recurrent unit: a frozen dataclass of its `unit_opts`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.initializers import Initializer, Sampler, stack_initializers
from tfengine.network.protocol.layer import Param
from tfengine.tensor.tensor import Raw

Project = Callable[[Raw, Raw], Raw]
"""A part of the state times a matrix."""


class Initializers(NamedTuple):
    forward: Initializer
    recurrent: Initializer
    bias: Initializer | None

    def for_kernel(self, inputs: int) -> Initializer | Sampler:
        """For one matrix whose first rows take the input, and the rest the state."""
        return (
            self.recurrent
            if self.forward is self.recurrent
            else stack_initializers(self.forward, inputs, self.recurrent)
        )

    def bias_or(self, default: float) -> Initializer:
        return default if self.bias is None else self.bias


class Weights(NamedTuple):
    """`input` and `bias` are applied to all steps at once, where all are known."""

    input: Raw
    bias: Raw
    recurrent: Any


class Unit(ABC):
    state_names: ClassVar[tuple[str, ...]] = ("c", "h")
    is_plain_lstm: ClassVar[bool] = False

    @abstractmethod
    def params(self, inputs: int, width: int, init: Initializers) -> dict[str, Param]: ...

    @abstractmethod
    def weights(self, ctx: EmitContext) -> Weights: ...

    @abstractmethod
    def step(
        self, x: Raw, state: Sequence[Raw], recurrent: Any, project: Project, ctx: EmitContext
    ) -> tuple[Raw, list[Raw]]:
        """The output and the new state, from the projected input. All may have any axes before the features."""
