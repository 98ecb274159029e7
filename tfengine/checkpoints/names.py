"""The names of a run's checkpoints, `<model>.001` and so on, and which of them exist."""

import os
import re
from dataclasses import dataclass

NUMBERING = r"(\.pretrain)?\.(\d{3}|[1-9]\d{3,})(?:\.step(\d{6,}))?"


@dataclass(frozen=True)
class Start:
    """The checkpoint to load, if any, the epoch that counts as finished, and the steps made in the next."""

    prefix: str | None
    epoch: int
    steps: int | None = None

    @property
    def is_within_epoch(self) -> bool:
        return self.steps is not None

    @property
    def network_epoch(self) -> int:
        """The epoch whose network the checkpoint has."""
        return max(self.epoch + self.is_within_epoch, 1)

    @property
    def begins_training(self) -> bool:
        return not self.epoch and not self.is_within_epoch

    @property
    def progress(self) -> tuple[int, int]:
        return self.epoch, -1 if self.steps is None else self.steps


def checkpoint_of(model: str, epoch: int, steps: int | None = None, *, is_pretraining: bool) -> Start:
    """That of the end of an epoch or, with `steps`, from within it."""
    prefix = f"{model}{'.pretrain' * is_pretraining}.{epoch:03d}"
    return Start(prefix, epoch) if steps is None else Start(f"{prefix}.step{steps:06d}", epoch - 1, steps)


def list_checkpoints(model: str | None, ending: str = ".index") -> list[Start]:
    """The checkpoints that have a file with this ending, the oldest first."""
    folder, name = os.path.split(model or "")
    pattern = re.compile(re.escape(name) + NUMBERING + re.escape(ending))
    files = sorted(os.listdir(folder or "."), reverse=True) if model and os.path.isdir(folder or ".") else []
    found = [
        checkpoint_of(str(model), int(match[2]), match[3] and int(match[3]), is_pretraining=bool(match[1]))  # type: ignore[arg-type]
        for match in filter(None, map(pattern.fullmatch, files))
    ]
    return sorted(found, key=lambda start: start.progress)


def models_in(folder: str) -> list[str]:
    """The prefixes that have checkpoints there."""
    matches = (re.fullmatch(rf"(.+?){NUMBERING}\.index", name) for name in os.listdir(folder))
    return sorted({os.path.join(folder, match[1]) for match in matches if match})


def saved_epochs(model: str | None) -> dict[int, str]:
    return {start.epoch: str(start.prefix) for start in list_checkpoints(model) if not start.is_within_epoch}
