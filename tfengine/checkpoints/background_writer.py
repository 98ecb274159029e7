"""Write a training's files on a thread, while the next steps run."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from tfengine.errors import explain
from tfengine.files import note_background_write
from tfengine.locks import verify_locks

log = logging.getLogger(__name__)


class BackgroundWriter:
    """Runs writes one at a time, in the order given, and none after one has failed.

    So the disk is always in a state that it would also reach without the thread. Leaving the `with` block waits for all
    writes.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "writer")
        self._last: Future[None] | None = None
        self._error: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, failure: BaseException | None, __: object) -> None:
        self._thread.shutdown()
        if failure is None:
            self.raise_if_failed()
        elif self._error and self._error is not failure:
            log.warning(explain(self._error))

    def submit(self, write: Callable[[], object]) -> None:
        """Queue a write. It must not read anything that the caller changes afterwards."""
        self.raise_if_failed()
        self._last = self._thread.submit(self._run, write)
        note_background_write(self._last)

    def wait(self) -> None:
        """Return once all submitted writes are done, or raise the error of the one that failed."""
        if self._last:
            self._last.result()
        self.raise_if_failed()

    def raise_if_failed(self) -> None:
        if self._error:
            raise self._error

    def _run(self, write: Callable[[], object]) -> None:
        if self._error is None:
            try:
                verify_locks()
                write()
            except BaseException as error:
                self._error = error
