"""Learning-rate schedules that scale the epoch's rate for each update."""

import math
from dataclasses import dataclass
from typing import Literal

from tfengine.errors import OptionError
from tfengine.options import check_range


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The options of the key `learning_rate_schedule`: a linear warm-up, and then a decay."""

    warmup_steps: int = 0
    decay: Literal["cosine", "inverse_sqrt"] | None = None
    total_steps: int | None = None
    final_factor: float = 0.0

    def __post_init__(self) -> None:
        check_range(self, "warmup_steps", least=1 if self.decay == "inverse_sqrt" else 0)
        check_range(self, "total_steps", least=self.warmup_steps + 1)
        check_range(self, "final_factor", least=0, below=1)
        if self.total_steps and self.decay != "cosine":
            raise OptionError("total_steps", 'is for "decay": "cosine" alone. Remove it.')
        if self.final_factor and not self.decay:
            raise OptionError("final_factor", 'needs a "decay". Set one, or remove it.')

    @property
    def follows_epochs(self) -> bool:
        """Whether the decay ends with the last epoch, rather than after `total_steps`."""
        return self.decay == "cosine" and not self.total_steps

    def factor(self, update: int, done: float) -> float:
        """Return the factor for an update, counted from 1. `done` is the fraction of all epochs' data before it."""
        warmup = min(update / (self.warmup_steps or 1), 1)
        if self.decay == "inverse_sqrt":
            return warmup * max(min(math.sqrt(self.warmup_steps / update), 1), self.final_factor)
        if self.total_steps:
            done = max(update - self.warmup_steps, 0) / (self.total_steps - self.warmup_steps)
        cosine = (1 + math.cos(math.pi * min(done, 1))) / 2 if self.decay else 1
        return warmup * (self.final_factor + (1 - self.final_factor) * cosine)


@dataclass(frozen=True, kw_only=True)
class Sawtooth:
    """`dynamic_learning_rate` as a dict: the rate decays with each step, and starts again after each interval."""

    interval: int
    decay: float

    def __post_init__(self) -> None:
        check_range(self, "interval", least=1)
