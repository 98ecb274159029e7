"""Read and validate the index of an HDF file: its keys, its labels, and where each sequence lies."""

import math
import os
from dataclasses import dataclass

import h5py
import numpy as np

from tfengine.data.base.labels import DUMMY_LABEL
from tfengine.data.hdf.rows import StoredArray, open_hdf, unreadable_error
from tfengine.data.io.file_stamp import FileStamp
from tfengine.data.io.unpacking import check_unpacked
from tfengine.data.ragged import Array
from tfengine.errors import DataError
from tfengine.limits import SEQ_LENGTH


@dataclass(frozen=True, eq=False)
class Stream:
    """One key of a file. Sequence i has the rows from `bounds[i]` to `bounds[i + 1]`."""

    array: StoredArray
    bounds: Array
    num_labels: int | None
    """For a key with one whole number in each frame, where the file gives it."""

    @property
    def is_sparse(self) -> bool:
        return len(self.array.shape) == 1 and self.array.dtype.kind in "iu"

    def summary(self) -> str:
        """Describe the key's labels or frame shape, which must be the same in all files of a dataset."""
        if self.is_sparse:
            return f"{self.num_labels or 'any number of'} labels"
        return f"{'text ' if self.array.dtype.kind in 'OS' else ''}frames of shape {self.array.shape[1:]}"


@dataclass(frozen=True, eq=False)
class FileIndex:
    """Everything about one HDF file that is kept in memory."""

    path: str
    absolute_path: str
    stamp: FileStamp
    tags: StoredArray
    streams: dict[str, Stream]
    labels: dict[str, list[str]]

    @property
    def num_seqs(self) -> int:
        return self.tags.shape[0]


def decode_strings(strings: Array) -> list[str]:
    """Decode an array of UTF-8 strings. A fixed-size string ends at its first zero byte, whatever follows that."""
    return [text.partition(b"\0")[0].decode("utf-8", "backslashreplace") for text in strings.tolist()]


def read_index(path: str) -> FileIndex:
    """Read the index of a file. Raises a `DataError` if the file is missing, damaged or has another layout."""
    try:
        with open(path, "rb") as raw:
            stamp = FileStamp.of(path, raw.fileno())
    except OSError as error:
        raise DataError(f"{path}: cannot be opened ({error.strerror}). Check the path.") from None
    if not stamp.size:
        raise DataError(f"{path}: is empty. Copy or write the file again.")
    try:
        if not h5py.is_hdf5(path):
            raise DataError(
                f"{path}: is not an HDF5 file. Check the path; a compressed file must be unpacked first. A table needs "
                'a "ManifestDataset", as tfengine init --data writes it.'
            )
        with open_hdf(path) as file:
            return _Parser(path, file).parse(stamp)
    except (OSError, KeyError, RuntimeError) as error:  # what h5py raises for a damaged file
        if "truncated" in str(error):
            raise DataError(f"{path}: is truncated, at {stamp.size} bytes. Copy or write the file again.") from None
        raise unreadable_error(path, error) from None


class _Parser:
    """Builds the `FileIndex` of an open file, and validates each array on the way."""

    def __init__(self, path: str, file: h5py.File) -> None:
        self._path, self._file = path, file

    def parse(self, stamp: FileStamp) -> FileIndex:
        names = self._array_names()
        lengths, tags = self._lengths(list(names)), self._array("seqTags")
        if not len(lengths):  # writers make an array only when its first rows come
            names = {key: name for key, name in names.items() if name in self._file}
        if tags.shape != (len(lengths),) or (len(lengths) and h5py.check_string_dtype(tags.dtype) is None):
            raise self._error(f'"seqTags" must hold {len(lengths)} strings, but has {tags.shape} of {tags.dtype}')
        streams = {key: self._stream(name, lengths[:, column]) for column, (key, name) in enumerate(names.items())}
        labels = {key: found for key, name in names.items() if (found := self._labels(name))}
        return FileIndex(self._path, os.path.abspath(self._path), stamp, tags, streams, labels)

    def _error(self, problem: str) -> DataError:
        return DataError(f"{self._path}: {problem}. Write the file again, in the layout of an HDFDataset.")

    def _array(self, name: str) -> StoredArray:
        if not isinstance(self._file.get(name), h5py.Dataset) or not self._file[name].shape:
            raise self._error(f'has no array "{name}"')
        return self._size_checked_array(name)

    def _size_checked_array(self, name: str) -> StoredArray:
        """Return an array after checking its size. HDF5 fills in unwritten data, so a tiny file may claim any shape."""
        array = self._file[name]
        if not array.is_virtual and not array.external:
            stored = min(array.id.get_storage_size(), os.path.getsize(array.file.filename))
            is_read_whole = not name.startswith(("inputs", "targets/data/"))
            if is_read_whole or not stored:
                check_unpacked(f'{self._path}, "{name}"', math.prod(array.shape) * max(array.dtype.itemsize, 8), stored)
        check_unpacked(f'{self._path}, a chunk of "{name}"', math.prod(array.chunks or ()) * array.dtype.itemsize, 0)
        return StoredArray.of(self._file, name)

    def _array_names(self) -> dict[str, str]:
        """Return the name of each key's array, in the order of the columns of seqLengths."""
        targets = set(self._file["targets/data"]) if isinstance(self._file.get("targets/data"), h5py.Group) else set()
        targets |= set(self._file["targets/size"].attrs) if "targets/size" in self._file else set()
        inputs = {"data": "inputs"} if "inputs" in self._file else {}
        if inputs and "data" in targets:
            raise self._error('has both "inputs" and a target named "data"')
        return inputs | {key: f"targets/data/{key}" for key in sorted(targets)}

    def _lengths(self, keys: list[str]) -> Array:
        """Return the validated lengths [num_seqs, len(keys)]."""
        lengths = self._file[self._array("seqLengths").name][...]
        if not len(lengths):
            return np.empty((0, len(keys)), np.int64)
        if not keys:
            raise self._error('has neither "inputs" nor "targets/data"')
        if lengths.ndim == 1:
            lengths = lengths[:, None].repeat(len(keys), axis=1)
        # A file without targets usually has an unused second column.
        columns = (1, 2) if keys == ["data"] else (len(keys),)
        if lengths.ndim != 2 or lengths.shape[1] not in columns:
            raise self._error(f'"seqLengths" has the shape {lengths.shape}, but needs a column for each of {keys}')
        lengths = lengths[:, : len(keys)]
        whole = lengths.dtype.kind in "iu" or (lengths.dtype.kind == "f" and np.all(lengths == np.floor(lengths)))
        if not whole or lengths.min() < 0 or lengths.max().item() >= 2**31:
            raise self._error('"seqLengths" must hold whole numbers from 0 to 2147483647')
        return lengths

    def _stream(self, name: str, lengths: Array) -> Stream:
        array, bounds = self._array(name), np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, dtype=np.int64, out=bounds[1:])
        if array.dtype.kind not in "biufc" and h5py.check_string_dtype(array.dtype) is None:
            raise self._error(f'"{name}" holds {array.dtype}, not numbers or strings')
        longest = int(lengths.max(initial=0))
        if longest > SEQ_LENGTH.value:
            raise DataError(f"{self._path}: " + SEQ_LENGTH.exceeded(f'sequence {lengths.argmax()} of "{name}" has'))
        check_unpacked(f'{self._path}, a sequence of "{name}"', longest * array.row_bytes, os.path.getsize(self._path))
        if bounds[-1] != array.shape[0]:
            raise self._error(f'"seqLengths" claims {bounds[-1]} rows of "{name}", which has {array.shape[0]}')
        return Stream(array, bounds, self._num_labels(name))

    def _num_labels(self, name: str) -> int | None:
        if name == "inputs":
            size = self._file.attrs.get("inputPattSize", 0)
        else:
            sizes = self._file["targets/size"].attrs if "targets/size" in self._file else {}
            size = sizes.get(name.removeprefix("targets/data/"), 0)
        try:
            count = int(np.ravel(size)[0])  # older files hold the size alone, newer ones the rank after it
        except (ValueError, TypeError, IndexError, OverflowError):
            raise self._error(f'the size of "{name}" is {size!r}, not a number') from None
        return count if count > 1 else None  # writers put 1 where they know no size

    def _labels(self, name: str) -> list[str]:
        labels = self._file.get("labels" if name == "inputs" else name.replace("/data/", "/labels/", 1))
        if not isinstance(labels, h5py.Dataset) or not labels.size:
            return []
        if labels.shape:
            self._size_checked_array(labels.name)
        values = np.ravel(labels[...])
        names = decode_strings(values) if h5py.check_string_dtype(labels.dtype) else list(map(str, values))
        return [] if set(names) == {DUMMY_LABEL} else names
