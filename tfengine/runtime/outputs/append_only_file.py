"""A file that grows by checksummed entries, so that a kill or a full disk loses at most the last one."""

import io
import json
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tfengine.errors import UserError
from tfengine.files import cannot_write

_FRAME = struct.Struct("<QI")  # the size and the checksum of an entry


@dataclass(frozen=True)
class Entry:
    """One record of the file: a dict of JSON values, and a list of arrays."""

    facts: dict[str, Any]
    arrays: list[np.ndarray]

    def to_bytes(self) -> bytes:
        content = io.BytesIO()
        content.write(json.dumps(self.facts).encode() + b"\n")
        for array in self.arrays:
            np.save(content, array, allow_pickle=False)
        return _FRAME.pack(content.tell(), zlib.crc32(content.getbuffer())) + content.getvalue()


class AppendOnlyFile:
    """Appends entries to `file`, and reads them back by offset. `file` must be unbuffered, readable and writable."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self.file = path, file

    def scan(self) -> Iterator[tuple[int, Entry]]:
        """Yield the offset and the content of each complete entry, then truncate whatever follows the last."""
        offset = 0
        while entry := self._read(offset):
            end = self.file.tell()
            yield offset, entry
            offset = end
        self.file.truncate(offset)

    def read(self, offset: int) -> Entry:
        if not (entry := self._read(offset)):
            raise UserError(f"{self.path}: has changed while it was in use. Run the command again.")
        return entry

    def add(self, entry: Entry) -> int:
        """Append an entry, and return its offset."""
        try:
            offset, rest = self.file.seek(0, os.SEEK_END), memoryview(entry.to_bytes())
            while rest:
                rest = rest[self.file.write(rest) :]
        except OSError as error:
            raise UserError(cannot_write(self.path, error)) from None
        return offset

    def _read(self, offset: int) -> Entry | None:
        """Return the entry at `offset`, or None if it is incomplete or its checksum is wrong."""
        total = self.file.seek(0, os.SEEK_END)
        self.file.seek(offset)
        if len(frame := self.file.read(_FRAME.size)) < _FRAME.size:
            return None
        size, checksum = _FRAME.unpack(frame)
        if not 0 < size <= total - offset or zlib.crc32(raw := self._read_exactly(size)) != checksum:
            return None
        content = io.BytesIO(raw)
        entry = Entry(json.loads(content.readline()), [])
        while content.tell() < size:
            entry.arrays.append(np.load(content, allow_pickle=False))
        return entry

    def _read_exactly(self, size: int) -> bytes:
        parts = []
        while size and (part := self.file.read(size)):
            parts.append(part)
            size -= len(part)
        return b"".join(parts)
