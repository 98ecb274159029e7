"""Keep the finished batches of a forward pass or a search beside its output, so that a killed run can resume."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

from tfengine.config.fingerprint import changed_paths, describe_changes
from tfengine.locks import hold_lock, verify_locks
from tfengine.runtime.outputs.append_only_file import AppendOnlyFile, Entry

log = logging.getLogger(__name__)
JOURNAL_FORMAT = 2


class BatchJournal:
    """Stores the result of each batch under a "key" made of the batch's number and a checksum of its content."""

    def __init__(self, file: AppendOnlyFile, setup: Mapping[str, str]) -> None:
        """Keep the entries of an earlier run if it had the same `setup`, and otherwise empty the file."""
        self._file, setup = file, {**setup, "journal format": str(JOURNAL_FORMAT)}
        self.offsets: dict[str, int] = {}
        """The offsets of the batches that an earlier run has finished, by key."""
        entries = file.scan()
        first = next(entries, None)
        if first and not (paths := changed_paths(first[1].facts, setup)):
            self.offsets = {entry.facts["key"]: offset for offset, entry in entries}
        else:
            if first:
                changes = describe_changes(first[1].facts, setup, paths, 8)
                log.warning("\n  ".join([f"{file.path} is from another setup, so the work starts over:", *changes]))
            file.file.truncate(0)
            file.add(Entry(setup, []))
        self.has_batches = bool(self.offsets)

    def read(self, key: str) -> Entry:
        return self._file.read(self.offsets[key])

    def add(self, entry: Entry) -> None:
        verify_locks()
        self._file.add(entry)
        self.has_batches = True


@contextlib.contextmanager
def open_journal_file(output: str, key: str, setup: Mapping[str, str]) -> Iterator[BatchJournal]:
    """Lock `output`, and yield its journal. `key` is the config key that names `output`.

    The journal is removed when the block succeeds, and kept after an error.
    """
    path = Path(output).with_name(f".{Path(output).name}.journal")
    with hold_lock(output, key), path.open("a+b", buffering=0) as file:
        journal = BatchJournal(AppendOnlyFile(path, file), setup)
        try:
            yield journal
        except BaseException:
            if not journal.has_batches:
                path.unlink(missing_ok=True)
            raise
        path.unlink()
