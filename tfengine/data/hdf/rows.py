"""Read scattered ranges of rows from the arrays of one HDF file."""

import io
import math
import os
import weakref
from dataclasses import dataclass
from typing import Any, Self

import h5py
import numpy as np

from tfengine.data.io.file_stamp import FileStamp
from tfengine.data.ragged import Array, Spans, packed_starts
from tfengine.errors import DataError

# One more call into HDF5 costs about as much as reading this many bytes, or this many strings, for nothing.
_GAP_BYTES = 32768
_GAP_STRINGS = 16


@dataclass(frozen=True)
class StoredArray:
    """An array in a file. `offset` is its first byte if it is contiguous and in NumPy's layout, and otherwise None."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int | None

    @classmethod
    def of(cls, file: h5py.File, name: str) -> Self:
        array = file[name]
        is_contiguous = (
            array.dtype.kind in "biufS"
            and array.id.fileno == file.id.fileno
            and array.id.get_type() == h5py.h5t.py_create(array.dtype, logical=True)
            and array.id.get_create_plist().get_layout() == h5py.h5d.CONTIGUOUS
            and 0 < array.id.get_storage_size() == array.nbytes
        )
        return cls(name, array.shape, array.dtype, array.id.get_offset() if is_contiguous else None)

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


def open_hdf(path: str) -> h5py.File:
    """Open an HDF file for reading, also on a file system without locks.

    Locking is tried first. Otherwise HDF5 would refuse the file to other code in this process that does lock.
    """
    try:
        return h5py.File(path, "r")
    except OSError as error:
        if "lock" not in str(error):
            raise
        if isinstance(error, BlockingIOError):
            raise DataError(f"{path}: another process is writing it. Wait until that has finished.") from None
    return h5py.File(path, "r", locking=False)


def _seek_and_read(descriptor: int, buffers: tuple[memoryview], offset: int) -> int:
    """Replace `os.preadv` on systems that lack it. They have no fork either, so the file position is not shared."""
    os.lseek(descriptor, offset, os.SEEK_SET)
    return io.FileIO(descriptor, closefd=False).readinto(buffers[0]) or 0


class RowReader:
    """Reads rows from one open file: directly if an array is contiguous, and otherwise through h5py.

    Mapping the file would be a little faster, but the process would seem to grow to the size of the corpus.
    """

    def __init__(self, path: str, stamp: FileStamp) -> None:
        self._path, self._stamp = path, stamp
        self._descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        weakref.finalize(self, os.close, self._descriptor)
        self._arrays: dict[str, h5py.Dataset] = {}

    def read(self, array: StoredArray, spans: Spans) -> Array:
        """Return the rows of `spans`, concatenated in a new array [sum(length), ...]."""
        try:
            return self._read_runs(array, spans) if array.offset is None else self._read_contiguous(array, spans)
        finally:
            self._stamp.check(self._descriptor)

    def _read_contiguous(self, array: StoredArray, spans: Spans) -> Array:
        """Read straight from the file into the result, with one system call for each run of adjacent ranges."""
        assert array.offset is not None
        rows = np.empty((spans.length.sum(), *array.shape[1:]), array.dtype)
        if not rows.size:
            return rows
        target, descriptor = rows.reshape(-1).view(np.uint8).data, self._descriptor
        start, length = (part.astype(np.int64) * array.row_bytes for part in spans)
        # Ranges that follow one another are one read.
        firsts = np.flatnonzero(np.append(True, start[1:] != (start + length)[:-1]))
        begins = packed_starts(length)[firsts].tolist()
        ends, offsets = [*begins[1:], rows.nbytes], (array.offset + start[firsts]).tolist()
        read_at = getattr(os, "preadv", _seek_and_read)
        for begin, end, offset in zip(begins, ends, offsets, strict=True):
            while begin < end and (count := read_at(descriptor, (target[begin:end],), offset)):
                begin, offset = begin + count, offset + count
        return rows

    def _read_runs(self, array: StoredArray, spans: Spans) -> Array:
        """Read through h5py. Ranges that overlap or lie close together are merged into one read."""
        start, length = spans.start[spans.length > 0], spans.length[spans.length > 0]
        if not len(start):
            return np.empty((0, *array.shape[1:]), array.dtype)
        if array.name not in self._arrays:
            self._stamp.check(self._path)
            self._arrays[array.name] = open_hdf(self._path)[array.name]
        gap = _GAP_STRINGS if array.dtype.hasobject else _GAP_BYTES // max(array.row_bytes, 1)
        order = np.argsort(start)
        reach = np.maximum.accumulate((start + length)[order])
        breaks = start[order][1:] > reach[:-1] + gap
        firsts, ends = start[order][np.append(True, breaks)], reach[np.append(breaks, True)]
        source = self._arrays[array.name]
        runs = np.concatenate([source[first:end] for first, end in zip(firsts.tolist(), ends.tolist(), strict=True)])
        run = np.searchsorted(firsts, start, side="right") - 1
        return runs.take(Spans(start - firsts[run] + packed_starts(ends - firsts)[run], length).rows(), axis=0)


def unreadable_error(path: str, error: Exception) -> DataError:
    return DataError(f"{path}: cannot be read ({error}). Copy or write the file again, and leave it as it is then.")
