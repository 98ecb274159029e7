"""What `tfengine init --from` needs to know about a task."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from tfengine.commands.init.columns import Columns, Kind
from tfengine.commands.init.data_summary import DataSummary
from tfengine.data.ragged import Array
from tfengine.pretrained import PretrainedModel


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """The data of a fine-tuning."""

    summary: DataSummary
    """Its files, split and numbers of rows. Its sizes and lengths are not those of the model's tokens or frames."""
    names: Mapping[str, str]
    """The name of the column for each of the model's data keys."""
    changes: Columns
    """For each key, the options that the config adds to the model's own."""
    lengths: Mapping[str, Array]
    """For each key, the lengths [rows] of the training set, as the model reads it."""
    labels: Sequence[str]
    """The names of the target's labels."""


@dataclass(frozen=True, kw_only=True)
class Training:
    """The settings of a fine-tuning. `lines` are further lines for the config."""

    batch_size: int
    max_seqs: int
    epochs: int
    learning_rate: float
    lora_learning_rate: float
    gradient_clip: float
    """For the norm of the gradient of a batch's summed loss."""
    best_epoch_measure: str = "dev_score"
    loads_best_epoch: bool = True
    """Otherwise the other commands load the last one."""
    rate_factors: Mapping[str, float] = field(default_factory=dict)
    """For some layers, a factor on their learning rate. It does not apply with LoRA."""
    lines: Sequence[str] = ()


class TaskSetup(ABC):
    """The choices for one or several of the `tasks` of families."""

    tasks: ClassVar[tuple[str, ...]]
    kinds: ClassVar[tuple[Kind, ...]]
    """The values of KIND that ask for the first of `tasks`. The columns are chosen as for the first."""
    reads_audio: ClassVar[bool] = False
    target_units: ClassVar[str] = "characters"
    """What the target's column is split into, to find labels that only the dev set has."""
    may_truncate: ClassVar[bool] = False
    """Whether inputs that are too long are cut, rather than refused."""
    variables: ClassVar[Mapping[str, Any]] = {}
    """Options of `load` that the config has as variables, with their values, so that `++beam_size 1` works."""
    example: ClassVar[str]
    """A command that runs the model, with "{config}" for the config's path."""

    def check(self, model: PretrainedModel, *, has_data: bool) -> None:  # noqa: B027
        """Raise a `UserError` if a flag is missing that the model needs."""

    def column_changes(self, model: PretrainedModel, summary: DataSummary) -> Columns:
        """Return, by key, options to add to the model's columns.

        By default, a new head gets an unknown label if the dev set needs one.
        """
        own, needed = model.blueprint.columns["classes"]["vocab"], summary.columns.get("classes", {}).get("vocab")
        return {"classes": {"vocab": needed}} if isinstance(own, str) and own != needed else {}

    @abstractmethod
    def training(self, model: PretrainedModel, data: TrainingData) -> Training:
        """Return the settings that suit the model and the data."""


def steps_per_epoch(data: TrainingData, batch_size: int, max_seqs: int) -> int:
    """Estimate the number of batches, for sequences that are batched by similar length."""
    frames = max(int(lengths.sum()) for lengths in data.lengths.values())
    return math.ceil(max(data.summary.num_train / max_seqs, frames / batch_size))
