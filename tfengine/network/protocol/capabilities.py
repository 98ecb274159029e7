"""What only some layers can do. A layer derives from these classes besides `Layer` or `MultiSourceLayer`.

Code outside a layer tests for a capability, never for the layer's class. `search` has the layers of a beam search,
and `operations` those that can be fused.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from tfengine.network.protocol.arithmetic import Frames, Weight
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.layer import Plan
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.tensor import Raw


class ReadsState:
    """The layer reads the states of its sources, from `ctx.source_states`."""


class HasInitialState(ABC):
    """The layer starts from a state that its options give. It may take that from `ctx.reference_states`."""

    @abstractmethod
    def first_output(self, plan: Plan[Any], ctx: EmitContext) -> Raw | None:
        """Return the output that goes with that state, for "prev:" in a loop's first step. None stands for zeros."""


class GrowsUnderMask:
    """The layer's state may grow although a mask undoes some steps.

    For each step that is undone, the builder puts zeros in front of the old state, and the layer leaves those out.
    """


class HasSideEffects:
    """The layer does more than compute its output. As an output layer it runs in every task, even if not asked for."""


class UpdatesVariables:
    """The layer calls `ctx.assign` or `ctx.write_variable`. In a "cond", that counts only if its branch is taken."""


class StandsForVariable:
    """The layer's one parameter is a variable that others may change, or it stands for that of another such layer."""

    variable_reference: ClassVar[str | None] = None
    """In the second case, that layer's key in `ctx.refs`."""


class MagnifiesRounding:
    """The layer magnifies errors in one of its references, so `quantize` spares the matmul that computes that."""

    precise_reference: ClassVar[str]
    """Its key in `ctx.refs`."""


class HasParts:
    """The layer has several outputs. Reading "<name>/<part>" builds it again, with its option `part` set."""


class DetectsEndLabel(ABC):
    """The layer compares a chosen label with the label that ends a sequence."""

    @abstractmethod
    def with_end_label(self, label: int | None, *, ends_search: bool) -> Self:
        """Return the layer for a vocabulary that ends sequences with `label`, or `self` if that changes nothing.

        `label` is None if no vocabulary tells. `ends_search` says whether this is the layer "end" of a search.
        """

    @abstractmethod
    def end_labels(self) -> Sequence[int]:
        """Return the labels that it looks for, if it looks for fixed ones."""


class LimitsPositions(ABC):
    """The layer encodes only so many positions, as a learned table of them does."""

    @abstractmethod
    def position_limit(self, plan: Plan[Any]) -> int | None:
        """Return the most frames or steps that it can take, or None if there is no limit."""


@dataclass(frozen=True, kw_only=True)
class Cell:
    """A recurrent cell with its weights, for running it in another loop than the layer's own."""

    input_weights: Weight
    bias: Raw
    recurrent_weights: Any
    step: Callable[[Raw, Sequence[Raw]], tuple[Raw, list[Raw]]]
    """Maps the projected input [B, gates] and the state to the output [B, H] and the new state."""
    is_plain_lstm: bool
    """Whether it is a standard LSTM. The columns are then: candidate, input gate, forget gate, output gate."""


Scan = Callable[[Frames, list[Raw]], tuple[Raw, list[Raw]]]
"""Runs a cell over sequences from a state whose parts are [B, H]. Returns the outputs [T, B, H] and the last state."""


class RunsCell(ABC):
    """The layer runs a recurrent cell along time."""

    @abstractmethod
    def emit_with_scan(self, plan: Plan[Any], x: Tensor, ctx: EmitContext, scan: Scan) -> Raw:
        """Compute the same as `emit`, with `scan` in place of the layer's own loop."""

    @abstractmethod
    def cell(self, ctx: EmitContext) -> Cell:
        """Return the cell, so that an export can write the recurrence in its own format."""


@dataclass(frozen=True)
class AttentionWeights:
    """Where a layer's attention weights can be found."""

    place: Literal["reported", "output", "reference"]
    """The layer gives them to `ctx.report_attention`, or they are its output, or it reads them from another layer."""
    reference: str = ""
    """For "reference", that layer's key in `ctx.refs`."""
    key_dim: Dim | None = None
    """For "output", the axis over which the weights sum to 1."""
    in_log_space: bool = False


class Attends(ABC):
    """The layer computes or applies attention weights, which `tfengine plot` can draw."""

    @abstractmethod
    def attention_weights(self, plan: Plan[Any]) -> AttentionWeights:
        """Return where the weights are."""
