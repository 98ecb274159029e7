"""Decide when a training pauses within an epoch, to save a checkpoint or to stop."""

import time
from typing import NamedTuple

from tfengine.config.keys.settings import CheckpointSettings
from tfengine.runtime.signals import StopRequest

WHOLE_EPOCH = 100_000
"""The value of `Votes.done` at the end of an epoch. Votes are summed as integers."""


class Votes(NamedTuple):
    """One rank's flags for what to do next or, summed over the ranks, how many have set each flag."""

    has_more: int
    save: int
    stop: int
    done: int = 0
    """Its mean over the ranks is how much of the epoch is finished, from 0 to `WHOLE_EPOCH`."""


class PauseSchedule:
    """Tracks the steps and the time since the last checkpoint, and whether a stop was requested."""

    def __init__(self, settings: CheckpointSettings, stop: StopRequest, global_step: int) -> None:
        self._settings, self._stop = settings, stop
        self.note_save(global_step)

    def note_save(self, global_step: int) -> None:
        self.saved_step, self._saved_at = global_step, time.monotonic()

    def votes(self, global_step: int, *, has_more: bool, done: float) -> Votes:
        """Return this rank's votes. `done` is the fraction of the epoch that it has finished."""
        steps, seconds = self._settings.save_interval_steps, self._settings.save_interval_seconds
        by_steps = steps > 0 and global_step // steps > self.saved_step // steps
        by_time = 0 < seconds <= time.monotonic() - self._saved_at
        return Votes(has_more, by_steps or by_time, self._stop.is_requested, int(done * WHOLE_EPOCH))
