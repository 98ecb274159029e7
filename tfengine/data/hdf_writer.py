"""Write sequences to an HDF file, whole or not at all."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import h5py
import numpy as np

from tfengine.data.ragged import Array
from tfengine.errors import DataError
from tfengine.files import atomic_path, cannot_write

__all__ = ["HDFWriter"]

_BUFFER_BYTES = 4 << 20
_BYTES_PER_SEQ = 256
_CHUNK_BYTES = 64 << 10


class DeferredErrorFile(io.FileIO):
    """A file that hides write errors until `raise_failure`, because HDF5 crashes after it has seen a write fail."""

    _failure: BaseException | None = None

    def write(self, data: Any) -> int:
        whole = rest = memoryview(data).cast("B")
        try:
            while rest and not self._failure:
                rest = rest[super().write(rest) :]
        except BaseException as error:  # Ctrl-C too
            self._failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = self._failure or error
            return size or 0

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure


class HDFWriter:
    """Writes one key to an HDF file, a sequence at a time.

    Use it as a context manager. The file appears under ``path`` only if the block ends without an exception, and then
    replaces any file there. :class:`~tfengine.data.HDFDataset` reads the sequences as the key ``data``.

    :param path: The file to write.
    :param dim: The number of features or labels, or None if it is unknown.
    :param labels: The names of the labels.
    :raises DataError: If ``labels`` does not have ``dim`` entries, or the file cannot be written.
    """

    def __init__(self, path: str | os.PathLike[str], *, dim: int | None, labels: Sequence[str] | None = None) -> None:
        self._path, self._dim, self._labels = os.fspath(path), dim, list(labels or ())
        if self._labels and dim is not None and len(self._labels) != dim:
            raise DataError(f"{self._path}: {len(self._labels)} labels do not fit the dim {dim}. Give one for each.")
        self._file: h5py.File | None = None
        self._form: str | None = None
        self._pending: dict[str, list[Array]] = {}
        self._pending_bytes = 0
        self._num_seqs = self._num_frames = 0

    def __enter__(self) -> Self:
        with reporting_write_errors(self._path), ExitStack() as stack:
            self._raw = stack.enter_context(DeferredErrorFile(stack.enter_context(atomic_path(self._path)), "w+"))
            self._file = stack.enter_context(h5py.File(self._raw, "w"))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        file, self._file = self._file, None
        if failure[0]:
            self._stack.__exit__(*failure)
            return
        with reporting_write_errors(self._path), self._stack:
            self._finish(file)

    def add(self, tag: str, array: Array, *, sizes: Sequence[int] | None = None) -> None:
        """Append one sequence.

        :param tag: The name of the sequence.
        :param array: Numbers ``[time, ...]``. All sequences must agree in dtype, and in every axis but the first.
        :param sizes: If several dynamic axes were flattened into axis 0, their lengths. They are stored as the key
            ``sizes``.
        :raises DataError: If the array does not match ``dim``, ``sizes`` or the earlier sequences, or cannot be
            written.
        :raises RuntimeError: Outside the ``with`` block.
        """
        if self._file is None:
            raise RuntimeError("HDFWriter.add works only inside the writer's `with` block.")
        array = np.array(array, ndmin=1)  # a copy, since the caller may reuse its own
        self._check(tag, array, sizes)
        entries = {
            "inputs": array,
            "seqTags": np.array([tag], h5py.string_dtype()),
            "seqLengths": np.array([[len(array), 0 if sizes is None else len(sizes)]], np.int32),
        }
        if sizes is not None:
            entries["targets/data/sizes"] = np.array(sizes, np.int32)
        for name, rows in entries.items():
            self._pending.setdefault(name, []).append(rows)
        self._num_seqs += 1
        self._num_frames += len(array)
        self._pending_bytes += array.nbytes + _BYTES_PER_SEQ
        if self._pending_bytes >= _BUFFER_BYTES:
            with reporting_write_errors(self._path):
                self._flush(self._file)

    def _check(self, tag: str, array: Array, sizes: Sequence[int] | None) -> None:
        place = f'{self._path}, sequence "{tag}"'
        form = f"{array.dtype} frames of shape {array.shape[1:]}{'' if sizes is None else ' with sizes'}"
        if array.dtype.kind not in "biufc":
            raise DataError(f"{place}: holds {array.dtype}, but only numbers can be written. Choose another output.")
        if self._form not in (None, form):
            raise DataError(f"{place}: has {form}, but those before it have {self._form}. Only axis 0 may vary.")
        if array.ndim == 2 and array.dtype.kind == "f" and self._dim not in (None, array.shape[1]):
            raise DataError(f"{place}: has {array.shape[1]} features, but the dim is {self._dim}. Correct one of them.")
        if sizes is not None and np.prod(sizes) != len(array):
            raise DataError(f"{place}: the sizes {list(map(int, sizes))} must multiply to its {len(array)} frames.")
        self._form = form

    def _flush(self, file: h5py.File) -> None:
        """Append the buffered rows to the file's arrays, creating those on first use."""
        for name, parts in self._pending.items():
            rows, frame = np.concatenate(parts), parts[0].shape[1:]
            if name not in file:
                # Chunks of whole rows, so that a sequence is read from as few as possible.
                chunk = [max(size, 1) for size in frame]
                count = max(_CHUNK_BYTES // (int(np.prod(chunk)) * rows.itemsize), 1)
                file.create_dataset(
                    name, (0, *frame), parts[0].dtype, maxshape=(None,) * rows.ndim, chunks=(count, *chunk)
                )
            end = len(file[name])
            file[name].resize(end + len(rows), axis=0)
            file[name][end:] = rows
            self._raw.raise_failure()
        self._pending, self._pending_bytes = {}, 0

    def _finish(self, file: h5py.File) -> None:
        """Write the remaining rows and the attributes, and close the file."""
        dim = self._dim or len(self._labels) or 1
        if not self._num_seqs:
            self._pending = {"seqTags": [np.empty(0, h5py.string_dtype())], "seqLengths": [np.empty((0, 2), np.int32)]}
        self._flush(file)
        file["labels"] = np.array([label.encode() for label in self._labels], "S")
        file.attrs.update(inputPattSize=dim, numLabels=dim, numDims=1)
        file.attrs.update(numSeqs=self._num_seqs, numTimesteps=self._num_frames)
        if "targets" in file:
            file.create_group("targets/size").attrs["sizes"] = [1, 1]
            file.create_group("targets/labels")["sizes"] = np.array([b"dummy-label"])
        file.close()
        self._raw.raise_failure()


@contextmanager
def reporting_write_errors(path: str) -> Iterator[None]:
    """Turn an `OSError` from writing `path` into a `DataError`."""
    try:
        yield
    except OSError as error:
        if hasattr(error, "__notes__"):  # a dataset has noted where it failed to read
            raise
        raise DataError(cannot_write(path, error)) from None
