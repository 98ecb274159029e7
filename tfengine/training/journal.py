"""Journal: the finished batches of a forward pass or a search, kept beside its output until that is whole."""

import contextlib
import io
import json
import logging
import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tfengine.config.fingerprint import changes
from tfengine.errors import UserError
from tfengine.files import cannot_write
from tfengine.locks import locked

log = logging.getLogger(__name__)
JOURNAL_FORMAT = 1
_FRAME = struct.Struct("<QI")  # the size and the checksum of an entry


@dataclass(frozen=True)
class Entry:
    facts: dict[str, Any]
    arrays: list[np.ndarray]

    def packed(self) -> bytes:
        content = io.BytesIO()
        content.write(json.dumps(self.facts).encode() + b"\n")
        for array in self.arrays:
            np.save(content, array, allow_pickle=False)
        return _FRAME.pack(content.tell(), zlib.crc32(content.getbuffer())) + content.getvalue()


class Journal:
    """First read `entries` to their end, and then `add`."""

    def __init__(self, path: Path, file: BinaryIO, setup: Mapping[str, str]) -> None:
        self._path, self._file, self._setup = path, file, {**setup, "journal format": str(JOURNAL_FORMAT)}

    def entries(self) -> Iterator[Entry]:
        """Those of an earlier run of the same job, up to the one that a kill has cut off."""
        self._file.seek(0)
        found = self._read()
        if (first := next(found, None)) and first.facts == self._setup:
            yield from found
            return
        if first:
            changed = changes(first.facts, self._setup)
            log.warning("\n  ".join([f"{self._path} is from another setup, so the work starts over:", *changed]))
        self._file.truncate(0)
        self.add(Entry(self._setup, []))

    def add(self, entry: Entry) -> None:
        try:
            rest = memoryview(entry.packed())
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise UserError(cannot_write(self._path, error)) from None

    def _read(self) -> Iterator[Entry]:
        end, total = 0, self._path.stat().st_size
        while len(frame := self._file.read(_FRAME.size)) == _FRAME.size:
            size, checksum = _FRAME.unpack(frame)
            if not 0 < size <= total - end or zlib.crc32(raw := self._read_exactly(size)) != checksum:
                break
            end, content = self._file.tell(), io.BytesIO(raw)
            entry = Entry(json.loads(content.readline()), [])
            while content.tell() < size:
                entry.arrays.append(np.load(content, allow_pickle=False))
            yield entry
        self._file.truncate(end)

    def _read_exactly(self, size: int) -> bytes:
        parts = []
        while size and (part := self._file.read(size)):
            parts.append(part)
            size -= len(part)
        return b"".join(parts)


@contextlib.contextmanager
def journal_of(output: str, key: str, setup: Mapping[str, str]) -> Iterator[Journal]:
    """It is removed once the block has succeeded. `key` is the one that names `output`."""
    path = Path(output).with_name(f".{Path(output).name}.journal")
    with locked(output, key), path.open("a+b", buffering=0) as file:
        try:
            yield Journal(path, file, setup)
        except UserError:
            path.unlink()  # once the input is corrected, these batches may no longer fit it
            raise
        path.unlink()
