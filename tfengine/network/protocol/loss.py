"""The protocol that every loss follows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from tfengine.network.protocol.contexts import EmitContext
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True, kw_only=True)
class LossSums:
    """Sums over a batch. An epoch's score is the total of `value` over the total of `count`.

    Its error is the total of `error` over that of `count` and `unscored`.
    """

    value: Raw | None
    error: Raw | None
    count: Raw
    unscored: Raw | None = None
    """How many more frames or labels `error` covers than `value`, such as those that CTC has too few frames for."""


@dataclass(frozen=True, kw_only=True)
class Loss(ABC):
    """A frozen dataclass of a loss's options, which a layer gives as `loss_opts`."""

    loss_class: ClassVar[str]
    needs_target: ClassVar[bool] = True
    needs_whole_sequences: ClassVar[bool] = False
    runs_users_code: ClassVar[bool] = False
    ignores_padding: ClassVar[bool] = False
    scores_search: ClassVar[bool] = False
    """It has a meaning for what a search has found."""
    takes_beam: ClassVar[bool] = False
    """It gets all hypotheses of `ctx.beam`, and the target once for each."""
    needs_input: ClassVar[bool] = False
    """It gets the layer's input as `ctx.refs["input"]`."""

    scale: float = 1.0
    use_normalized_loss: bool = False

    def output_dim(self, target_dim: Dim) -> Dim:
        """The feature axis that a layer needs for this target."""
        return target_dim

    @abstractmethod
    def check(self, output: Tensor, target: Tensor) -> None:
        """Raise a `UserError` if the two do not go together. A loss with no target gets the output twice."""

    @abstractmethod
    def emit(self, output: Tensor, target: Tensor, ctx: EmitContext) -> LossSums:
        """Sum over the batch, leaving out padding."""
