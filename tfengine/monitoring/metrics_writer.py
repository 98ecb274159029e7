"""Append metric records to a run's files, and remove those that a resumed run will write again."""

import contextlib
import logging
import os
import re
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from tfengine.errors import UserError
from tfengine.files import atomic_path, cannot_write
from tfengine.monitoring.metrics_file import MetricRecord, parse_line
from tfengine.monitoring.tensorboard_events import event_of, file_header, split_events

log = logging.getLogger(__name__)


class MetricsWriter:
    """Writes each record to the JSON Lines file, and as an event for TensorBoard.

    The JSON lines are the primary copy, from which missing events are restored.
    """

    def __init__(self, metrics: Path, event_folder: Path | None) -> None:
        self._metrics, self._folder = metrics, event_folder
        self._events: Path | None = None
        self._last: list[MetricRecord] = []
        self._has_failed = False
        # Runs that share a folder must leave each other's files alone.
        name = metrics.name if event_folder and event_folder.parent == metrics.parent else os.path.abspath(metrics)
        self._mark = f"tfengine-{zlib.crc32(os.fsencode(name)):08x}"

    def rewind(self, should_keep: Callable[[MetricRecord], bool], *, keep_old: bool) -> None:
        """Remove the records at the end for which `should_keep` is false. With `keep_old`, back up the file first."""
        with self._writing():
            content = self._metrics.read_bytes() if self._metrics.exists() else b""
            lines = [line + b"\n" for line in content.split(b"\n")[:-1] if line.strip()]
            while lines and not ((record := _try_parse(lines[-1])) and should_keep(record)):
                lines.pop()
            for line in reversed(lines):
                if not (record := _try_parse(line)) or (self._last and record.step != self._last[0].step):
                    break
                self._last.append(record)
            if (kept := b"".join(lines)) != content:
                if keep_old:
                    _replace(Path(f"{self._metrics}.old"), content)
                _replace(self._metrics, kept)
            if lines or self._event_files():
                self._begin_event_file(lines)

    def add(self, record: MetricRecord) -> None:
        """Append a record, unless the previous run wrote it between its last checkpoint and its end."""
        if self._has_failed or _identity(record) in map(_identity, self._last):
            return
        with self._writing():
            if self._events is None:
                self._metrics.parent.mkdir(parents=True, exist_ok=True)
                self._begin_event_file([])
            _append(self._metrics, record.as_line())
            if self._events:
                _append(self._events, event_of(record))

    def sync(self) -> None:
        """Flush the file to the disk. Call it before saving a checkpoint, so that a power cut leaves no gap."""
        with contextlib.suppress(OSError), self._metrics.open("rb+") as file:
            os.fsync(file.fileno())

    def _event_files(self) -> list[Path]:
        return sorted(self._folder.glob(f"events.out.tfevents.*.{self._mark}")) if self._folder else []

    def _begin_event_file(self, lines: list[bytes]) -> None:
        """Replace the event file by a new one that has an event for each of `lines`.

        It gets a later name, because a running TensorBoard notices a new file, but not one that has shrunk.
        """
        if not self._folder:
            return
        earlier = self._event_files()
        events = split_events(earlier[-1].read_bytes())[: len(lines)] if earlier else []
        if events and not ((last := _try_parse(lines[len(events) - 1])) and event_of(last) == events[-1]):
            events = []
        events += map(event_of, filter(None, map(_try_parse, lines[len(events) :])))
        numbers = [int(number) + 1 for path in earlier for number in re.findall(r"tfevents\.(\d+)", path.name)]
        path = self._folder / f"events.out.tfevents.{max([int(time.time()), *numbers])}.{self._mark}"
        self._folder.mkdir(parents=True, exist_ok=True)
        for stale in earlier:
            stale.unlink()
        path.write_bytes(file_header(time.time()) + b"".join(events))
        self._events = path

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Turn a failed write into a warning, and stop recording. Metrics are not worth ending a training for."""
        try:
            yield
        except OSError as error:
            self._has_failed = True
            log.warning(f"{cannot_write(error.filename or self._metrics, error)} This run records no more metrics.")


def _try_parse(line: bytes) -> MetricRecord | None:
    try:
        return parse_line(line, "")
    except UserError:
        return None


def _identity(record: MetricRecord) -> tuple[str, str, int, int]:
    return record.span, record.dataset, record.epoch, record.step


def _append(path: Path, content: bytes) -> None:
    with path.open("ab") as file:
        file.write(content)


def _replace(path: Path, content: bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)
