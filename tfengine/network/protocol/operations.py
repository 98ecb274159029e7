"""The operations that a layer can state to be all it computes, so that the builder can fuse it with its neighbours."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfengine.network.protocol.layer import Plan
from tfengine.tensor import Dim


@dataclass(frozen=True)
class Scaling:
    """The one source times a number. A copy has the factor 1."""

    factor: float


@dataclass(frozen=True)
class Sum:
    """The sum of the sources, each broadcast as by `align`, and then the activation of this name. There may be one."""

    activation: str | None = None


@dataclass(frozen=True, kw_only=True)
class Affine:
    """The input's features times a matrix, plus a bias. `weight` and `bias` name the parameters."""

    weight: str
    bias: str | None
    transposed: bool


@dataclass(frozen=True, kw_only=True)
class Contraction:
    """The product of two operands, summed over some axes without their padding."""

    pairs: Mapping[Dim, Dim]
    """For axes of the second operand, the same axis of the first, whose Dim the output has. Equal Dims always pair."""
    summed: tuple[Dim, ...]
    """Axes of the first operand."""
    references: tuple[str, str] | None = None
    """The keys of the operands in `ctx.refs`, if they are not the sources."""


@dataclass(frozen=True, kw_only=True)
class Softmax:
    """The softmax of `factor` times the input along `axis`. Padding gets 0, even in an empty sequence."""

    axis: Dim
    factor: float


Operation = Scaling | Sum | Affine | Contraction | Softmax


class Fusable(ABC):
    """With some options, the layer computes a single `Operation`. Its `emit` is called all the same."""

    @abstractmethod
    def operation(self, plan: Plan[Any]) -> Operation | None:
        """Return what the layer computes on float32 inputs, or None if that is anything else."""
