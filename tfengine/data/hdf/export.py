"""`write_hdf`: store any dataset as an HDF file."""

import os
import pickle
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import h5py
import numpy as np

from tfengine.data.base.checks import check_layout, numpy_dtype, validate_and_cast
from tfengine.data.base.dataset import Dataset
from tfengine.data.factory import init_dataset
from tfengine.data.hdf_writer import DeferredErrorFile, reporting_write_errors
from tfengine.data.placement import Placement
from tfengine.data.ragged import Array, Spans
from tfengine.errors import DataError
from tfengine.files import atomic_path
from tfengine.tensor import Tensor


def write_hdf(dataset: Any, path: str | os.PathLike[str], *, epoch: int | None = None, overwrite: bool = False) -> int:
    """Write any dataset to an HDF file, which :class:`HDFDataset` can read.

    The file appears whole or not at all, and needs twice its size on the disk while it is written. Its arrays are
    contiguous, which is the fastest to read. A value for a whole sequence becomes one frame. The number of labels is
    stored only if the dataset declares it, since one shard may lack some of them.

    :param dataset: Anything that :func:`init_dataset` takes.
    :param path: The file to write.
    :param epoch: Write this epoch in its order. The default is the whole corpus once, without ordering, partitions,
        repetition or chunking. Filters still apply.
    :param overwrite: Replace an existing file.
    :returns: The number of sequences written.
    :raises DataError: If the file exists or cannot be written, or the dataset is empty or has bad data.
    """
    path = os.fspath(path)
    if os.path.isdir(path) or (os.path.lexists(path) and not overwrite):
        raise DataError(f"{path}: exists already. Choose another name, or remove it first.")
    return write_hdf_range(init_dataset(dataset), path, epoch=epoch)


def write_hdf_range(source: Dataset, path: str, *, epoch: int | None, first: int = 0, last: int | None = None) -> int:
    """Write the sequences `first` to `last`, inclusive, of what `write_hdf` would write. This replaces any file."""
    # Contiguous arrays need their sizes beforehand, so the data waits in a temporary file on the same disk.
    with (
        reporting_write_errors(path),
        atomic_path(path) as scratch,
        tempfile.TemporaryFile(dir=scratch.parent) as spool,
    ):
        with _in_epoch(source, epoch):
            export = _Export(source, spool, first, last)
        with DeferredErrorFile(scratch, "w+") as raw:
            with h5py.File(raw, "w") as file:
                export.write(file, raw)
            raw.raise_failure()
    return export.num_seqs


@contextmanager
def _in_epoch(dataset: Dataset, epoch: int | None) -> Iterator[None]:
    """Begin the epoch to write. Afterwards, restore the dataset's placement and stop its workers."""
    placement = dataset.placement
    try:
        if epoch is None:
            dataset.set_placement(Placement(whole=True))
        dataset.init_seq_order(epoch or 1)
        yield
    finally:
        dataset.set_placement(placement)
        dataset.close()


def _groups_in_range(dataset: Dataset, first: int, last: int | None) -> Iterator[tuple[Array, dict[str, Array]]]:
    """Yield groups of the epoch's positions from `first` to `last`, inclusive, with their lengths by key."""
    for seq_idx, lengths in dataset.length_groups():
        is_wanted = seq_idx >= first
        if last is not None:
            if seq_idx[0] > last:
                return
            is_wanted &= seq_idx <= last
        if is_wanted.any():
            yield seq_idx[is_wanted], {key: values[is_wanted] for key, values in lengths.items()}


class _Export:
    """Copies an epoch in two steps: the constructor reads it into `spool`, and `write` fills the HDF file."""

    def __init__(self, dataset: Dataset, spool: IO[bytes], first: int, last: int | None) -> None:
        keys = sorted(dataset.get_data_keys(), key=lambda key: (key != "data", key))
        self._tensors = {key: dataset.tensor(key) for key in keys}
        for key, tensor in self._tensors.items():
            check_layout(key, tensor)
            if "/" in key or key in ("", "."):
                raise DataError(f'dataset "{dataset.name}": HDF cannot name a key "{key}". Rename it.')
        self._labels, self._spool = dataset.labels, spool
        self._frames = dict.fromkeys(keys, 0)
        self.num_seqs, self._tag_bytes = 0, 1
        for seq_idx, lengths in _groups_in_range(dataset, first, last):
            arrays = self._read(dataset, seq_idx, lengths)
            pickle.dump(arrays, spool, pickle.HIGHEST_PROTOCOL)
            self.num_seqs += len(seq_idx)
            self._tag_bytes = max(self._tag_bytes, arrays["seqTags"].itemsize)
            self._frames = {key: count + int(lengths[key].sum()) for key, count in self._frames.items()}
        if not self.num_seqs:
            raise DataError(f'dataset "{dataset.name}": has no sequences to write. Check its files and options.')

    def _read(self, dataset: Dataset, seq_idx: Array, lengths: Mapping[str, Array]) -> dict[str, Array]:
        """Read some sequences, and return the rows to append to each array of the file."""
        spans = {key: Spans(np.zeros_like(lengths[key]), lengths[key]) for key in self._tensors}
        rows, tags = dataset.get_rows(seq_idx, spans), dataset.get_tags(seq_idx)
        columns = [lengths[key] for key in self._tensors]
        if list(self._tensors) == ["data"]:
            columns.append(np.zeros_like(seq_idx))  # RETURNN expects a column for targets even without any
        arrays = {"seqTags": np.array([tag.encode() for tag in tags]), "seqLengths": np.stack(columns, axis=1)}
        for key, tensor in self._tensors.items():

            def place_of(row: int, key: str = key) -> str:
                return f'{dataset.describe_seq(seq_idx[spans[key].owner(row)])}, key "{key}"'

            arrays[_array_name(key)] = validate_and_cast(tensor, rows[key], place_of)
        return arrays

    def write(self, file: h5py.File, raw: DeferredErrorFile) -> None:
        """Create the file's arrays at their final sizes, and copy the spooled rows into them."""
        file.create_dataset("seqTags", (self.num_seqs,), f"S{self._tag_bytes}")
        columns = 2 if list(self._tensors) == ["data"] else len(self._tensors)
        file.create_dataset("seqLengths", (self.num_seqs, columns), np.int32)
        file.attrs.update(numSeqs=self.num_seqs, numTimesteps=next(iter(self._frames.values())))
        for key, tensor in self._tensors.items():
            self._declare(file, key, tensor)
        end, filled = self._spool.tell(), dict[str, int]()
        self._spool.seek(0)
        while self._spool.tell() < end:
            for name, rows in pickle.load(self._spool).items():
                first = filled.get(name, 0)
                filled[name] = first + len(rows)
                if len(rows):
                    file[name][first : filled[name]] = rows
                raw.raise_failure()

    def _declare(self, file: h5py.File, key: str, tensor: Tensor) -> None:
        """Create the key's array in the file, and store its size and labels."""
        dtype = h5py.string_dtype() if tensor.dtype == "string" else numpy_dtype(tensor)
        array = file.create_dataset(_array_name(key), (self._frames[key], *tensor.shape[1:]), dtype)
        size = (tensor.dim if tensor.sparse or array.ndim > 1 else None) or 1
        labels = np.array([label.encode() for label in self._labels.get(key, ())], "S")
        if key == "data":
            file.attrs["inputPattSize"], file["labels"] = size, labels
        else:
            file.require_group("targets/size").attrs[key] = [size, array.ndim]
            file[f"targets/labels/{key}"] = labels


def _array_name(key: str) -> str:
    return "inputs" if key == "data" else f"targets/data/{key}"
