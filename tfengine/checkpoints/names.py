"""Name a run's checkpoints (`<model>.001` and so on), and list those that exist."""

import os
import re
from dataclasses import dataclass

NUMBERING = r"(\.pretrain)?\.(\d{3}|[1-9]\d{3,})(?:\.step(\d{6,}))?"
"""The pattern of what follows the model's name. Its groups are ".pretrain", the epoch and the step."""


@dataclass(frozen=True)
class Start:
    """A point in a training: the checkpoint to load, if any, the last finished epoch, and the steps made since."""

    prefix: str | None
    epoch: int
    steps: int | None = None

    @property
    def is_within_epoch(self) -> bool:
        return self.steps is not None

    @property
    def network_epoch(self) -> int:
        """The epoch whose network the checkpoint has."""
        return self.epoch + 1 if self.is_within_epoch else max(self.epoch, 1)

    @property
    def begins_training(self) -> bool:
        return not self.epoch and not self.is_within_epoch

    @property
    def progress(self) -> tuple[int, int]:
        """A key by which later checkpoints sort after earlier ones."""
        return self.epoch, -1 if self.steps is None else self.steps


def checkpoint_of(model: str, epoch: int, steps: int | None = None, *, is_pretraining: bool) -> Start:
    """Return the checkpoint at the end of `epoch` or, with `steps`, after that many steps within it."""
    prefix = f"{model}.pretrain.{epoch:03d}" if is_pretraining else f"{model}.{epoch:03d}"
    return Start(prefix, epoch) if steps is None else Start(f"{prefix}.step{steps:06d}", epoch - 1, steps)


def list_checkpoints(model: str | None, ending: str = ".index") -> list[Start]:
    """Return the model's checkpoints that have a file with this ending, the oldest first."""
    folder, name = os.path.split(model or "")
    if not model or not os.path.isdir(folder or "."):
        return []
    pattern = re.compile(re.escape(name) + NUMBERING + re.escape(ending))
    found = []
    for file in sorted(os.listdir(folder or "."), reverse=True):
        if match := pattern.fullmatch(file):
            steps = int(match[3]) if match[3] else None
            found.append(checkpoint_of(model, int(match[2]), steps, is_pretraining=bool(match[1])))
    return sorted(found, key=lambda start: start.progress)


def models_in(folder: str) -> list[str]:
    """Return the models that have checkpoints in the folder, as paths without a number."""
    matches = (re.fullmatch(rf"(.+?){NUMBERING}\.index", name) for name in os.listdir(folder))
    return sorted({os.path.join(folder, match[1]) for match in matches if match})


def saved_epochs(model: str | None) -> dict[int, str]:
    """Return the prefix of each end-of-epoch checkpoint, by epoch."""
    return {start.epoch: str(start.prefix) for start in list_checkpoints(model) if not start.is_within_epoch}
