"""Log where a step is waiting when it takes far too long."""

import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Self

from tfengine.errors import is_users_file

log = logging.getLogger(__name__)


class StallWatch:
    """Watches the thread that enters it, and warns after `seconds` without progress and whenever that time doubles."""

    def __init__(self, seconds: float, title: Callable[[], str]) -> None:
        self.activity: str | None = None
        """What the thread is waiting for, if its stack does not show that."""
        self._seconds, self._title, self._done = seconds, title, threading.Event()
        self.note_progress()

    def __enter__(self) -> Self:
        self._watched = threading.get_ident()
        self._thread = threading.Thread(target=self._watch, name="stall watch", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def note_progress(self) -> None:
        self._since, self._patience = time.monotonic(), self._seconds

    def _watch(self) -> None:
        while self._seconds and not self._done.wait(self._seconds / 4):
            if (waited := time.monotonic() - self._since) > self._patience:
                self._patience *= 2
                log.warning(f"{self._title()}: has waited {waited:.0f} s for {self._describe()}")

    def _describe(self) -> str:
        """Return what the watched thread is waiting for, and the innermost lines of the code that is running."""
        stacks = {ident: traceback.extract_stack(frame) for ident, frame in sys._current_frames().items()}
        own = stacks[self._watched]
        in_tensorflow = "/tensorflow/" in own[-1].filename
        lines = [self.activity or ("TensorFlow to run the step" if in_tensorflow else "its own code")]
        readers = {thread.ident for thread in threading.enumerate() if thread.name.startswith("batches of")}
        for ident, stack in stacks.items():
            is_callback = any(frame.filename.endswith("script_ops.py") for frame in stack)
            is_awaited = ident in readers if self.activity else ident == self._watched
            if is_callback or is_awaited:
                frames = [frame for frame in stack if is_users_file(frame.filename)][-1:]
                frames = frames or [frame for frame in stack if "/tfengine/" in frame.filename][-2:]
                lines += [f"at {frame.filename}:{frame.lineno}, in {frame.name}: {frame.line}" for frame in frames]
        return "\n  ".join(lines)
