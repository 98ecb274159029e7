"""The base classes of all losses."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from tfengine.arithmetic.labels import Labels
from tfengine.arithmetic.plain import Arithmetic
from tfengine.network.protocol.contexts import EmitContext
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True, kw_only=True)
class LossSums:
    """The scalar sums of a loss over a batch.

    An epoch's score is the total of `value` divided by the total of `count`. Its error is the total of `error` divided
    by the total of `count` and `unscored`.
    """

    value: Raw | None
    error: Raw | None
    count: Raw
    unscored: Raw | None = None
    """How many more frames or labels `error` covers than `value`, such as those that CTC has too few frames for."""


@dataclass(frozen=True, kw_only=True)
class Loss(ABC):
    """A loss: a frozen dataclass of its options, which a layer gives as `loss_opts`."""

    loss_class: ClassVar[str]
    needs_target: ClassVar[bool] = True
    needs_whole_sequences: ClassVar[bool] = False
    runs_users_code: ClassVar[bool] = False
    ignores_padding: ClassVar[bool] = False
    scores_search: ClassVar[bool] = False
    """It can be applied to the result of a search."""
    takes_beam: ClassVar[bool] = False
    """It gets all hypotheses of `ctx.beam`, and the target once for each."""
    needs_scores: ClassVar[bool] = False
    """With `takes_beam`, it also accepts the hypothesis that a "decide" has picked, as a beam of one."""
    needs_input: ClassVar[bool] = False
    """It gets the layer's input as `ctx.refs["input"]`."""

    scale: float = 1.0
    use_normalized_loss: bool = False
    custom_norm_factor: float | None = None
    custom_inv_norm_factor: str | None = None
    use_flatten_frames: bool = True  # chooses how RETURNN leaves out padding, with the same result

    def references(self) -> dict[str, str]:
        """Return the names of the layers that it reads, by their keys in `ctx.refs`. They may depend on its layer."""
        return {"custom_inv_norm_factor": self.custom_inv_norm_factor} if self.custom_inv_norm_factor else {}

    def output_dim(self, target_dim: Dim) -> Dim:
        """Return the feature axis that a layer needs for this target."""
        return target_dim

    @abstractmethod
    def check(self, output: Tensor, target: Tensor) -> None:
        """Raise a `UserError` if the output does not fit the target. A loss with no target gets the output twice."""

    @abstractmethod
    def emit(self, output: Tensor, target: Tensor, ctx: EmitContext) -> LossSums:
        """Sum the loss over the batch, leaving out padding."""

    def decode(self, output: Tensor, beam_size: int | None, arithmetic: Arithmetic) -> Labels | None:
        """Return the best labels of each sequence, for a search or a prediction. None if the loss defines none.

        `beam_size` is the config's "ctc_beam_size", which only a loss that `HasBlank` is given.
        """
        return None


class HasBlank(ABC):
    """The loss sums over alignments, like CTC: the output's last class is a blank, and `decode` removes it."""

    @abstractmethod
    def log_probabilities(self, output: Tensor) -> Raw:
        """Return the log probability of each class in each frame, [B, T, classes]."""

    @abstractmethod
    def merges_repeats(self) -> bool:
        """Return whether a label in adjacent frames counts once."""

    @abstractmethod
    def default_beam_size(self) -> int:
        """Return the width of the search in `decode` if the config sets none."""


class ScoresLabels(ABC):
    """The loss is the negative log likelihood of each target label, so its layer can serve as a language model."""

    @abstractmethod
    def expects_logits(self) -> bool:
        """Return whether the layer's output holds logits, rather than probabilities or their logarithms."""
