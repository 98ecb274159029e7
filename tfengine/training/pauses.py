"""When a training pauses within an epoch, to save or to stop."""

import time
from typing import NamedTuple

from tfengine.config.keys.settings import CheckpointSettings
from tfengine.runtime.signals import StopRequest

WHOLE_EPOCH = 100_000


class Votes(NamedTuple):
    """One rank's flags or, added up, how many ranks have set each."""

    has_more: int
    save: int
    stop: int
    done: int = 0
    """No flag, but how much of the epoch lies behind the rank, in parts of `WHOLE_EPOCH`."""


class PauseSchedule:
    def __init__(self, settings: CheckpointSettings, stop: StopRequest, global_step: int) -> None:
        self._settings, self._stop = settings, stop
        self.note_save(global_step)

    def note_save(self, global_step: int) -> None:
        self.saved_step, self._saved_at = global_step, time.monotonic()

    def votes(self, global_step: int, *, has_more: bool, done: float) -> Votes:
        steps, seconds = self._settings.save_interval_steps, self._settings.save_interval_seconds
        by_steps = steps > 0 and global_step // steps > self.saved_step // steps
        by_time = 0 < seconds <= time.monotonic() - self._saved_at
        return Votes(has_more, by_steps or by_time, self._stop.is_requested, int(done * WHOLE_EPOCH))
