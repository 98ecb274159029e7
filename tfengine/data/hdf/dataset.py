"""HDFDataset: sequences from one or more HDF files."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.base.labels import LabelMap, are_named
from tfengine.data.hdf.index import FileIndex, Stream, decode_strings, read_index
from tfengine.data.hdf.rows import RowReader, StoredArray, unreadable_error
from tfengine.data.io.shards import HDF_ENDINGS, find_shards
from tfengine.data.options.dataset_options import dataset_option_errors
from tfengine.data.ragged import Array, Spans, packed_starts, put_rows
from tfengine.errors import DataError, OptionError
from tfengine.options import check_option
from tfengine.tensor import Tensor, TensorDict

logger = logging.getLogger("tfengine.data")
_MAX_OPEN_FILES = 128
_MAX_TAGS_HELD = 1_000_000
_ONE_VOCABULARY = (
    'Write them with one vocabulary: name a "vocab_file", or use one config whose "train" lists all the manifests, '
    "and choose each with tfengine dump ++dump_data."
)


class HDFDataset(Dataset):
    """Reads the sequences of HDF files, one file after another. Only an index stays in memory.

    The first file decides the keys and the labels. The others must have those keys in the same shapes, and their label
    ids are mapped by name. Files without sequences are skipped with a warning.

    :param files: A path, a glob pattern, a folder, or a list of them.
    :param cache_byte_size: Only 0 is supported, since the operating system caches the files.
    :param use_cache_manager: Only False is supported.
    :param options: The options that all datasets have.
    :raises DataError: If a file is missing, damaged, or does not match the first one.
    """

    block_size = 65536

    def __init__(
        self, files: str | Sequence[str], *, cache_byte_size: int = 0, use_cache_manager: bool = False, **options: Any
    ) -> None:
        super().__init__(**options)
        with dataset_option_errors(self.name):
            paths = check_option("files", files, str | Sequence[str])
            if not paths:
                raise OptionError("files", "is empty. List at least one HDF file.")
            if cache_byte_size:
                raise OptionError("cache_byte_size", "only 0 is supported: the system caches the files. Remove it.")
            if use_cache_manager:
                raise OptionError("use_cache_manager", "is not supported. Remove it, and give the paths to read.")
        try:
            self.files: list[str] = find_shards(paths, HDF_ENDINGS)
            indexes = [read_index(path) for path in self.files]
            self._indexes = [index for index in indexes if index.num_seqs] or indexes[:1]
            for index in self._indexes[1:]:
                _check_alike(self._indexes[0], index)
        except DataError as error:
            raise DataError(f'dataset "{self.name}": {error}') from None
        for index in indexes:
            if not index.num_seqs and self._indexes[0].num_seqs:
                logger.warning('dataset "%s": %s holds no sequences.', self.name, index.path)
        self._streams = self._indexes[0].streams
        arrays = [index.streams[key].array for index in self._indexes for key in self._streams]
        self._is_contiguous = all(array.offset is not None for array in arrays)
        self._first_index = np.cumsum([0, *(index.num_seqs for index in self._indexes)])
        self._readers: dict[int, RowReader] = {}
        self._cached_tags: dict[int, Array] = {}
        self.labels = dict(self._indexes[0].labels)
        self._file_label_maps = {key: self._map_labels(key) for key in self._streams}

    def _map_labels(self, key: str) -> list[LabelMap | None]:
        """Return, for each file, the map from its label ids to those of the first file that names the labels."""
        first = next((index for index in self._indexes if are_named(index.labels.get(key, ()))), None)
        if first:
            self.labels[key] = first.labels[key]
        if not first or not (wanted := self.label_names(key)):
            return [None] * len(self._indexes)
        return [
            LabelMap.between(index.labels.get(key, ()), wanted, f'{index.path}, key "{key}"', first.path)
            for index in self._indexes
        ]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_readers": {}, "_cached_tags": {}}

    def own_files(self) -> list[str]:
        return self.files

    def describe(self) -> TensorDict:
        return TensorDict({key: _describe_key(key, stream) for key, stream in self._streams.items()})

    def get_total_num_seqs(self) -> int:
        return int(self._first_index[-1])

    def _empty_corpus_message(self) -> str:
        return f"{self.files[0]}: holds no sequences. Write it again, or give other files."

    def get_data_dtype(self, key: str) -> str:
        """Return the dtype that the file stores for the key, which is also the dtype of :meth:`get_data`."""
        return "string" if self.tensor(key).dtype == "string" else self._streams[key].array.dtype.name

    def read_seq(self, index: int) -> dict[str, Array]:
        indices = np.array([index])
        lengths = self.corpus_lengths(indices)
        return {key: self._read(key, indices, Spans(np.zeros_like(n), n)) for key, n in lengths.items()}

    def corpus_lengths(self, indices: Array) -> dict[str, Array]:
        lengths = {key: np.empty(len(indices), np.int64) for key in self._streams}
        for number, at, local in self._by_file(indices):
            for key, length in lengths.items():
                bounds = self._indexes[number].streams[key].bounds
                length[at] = bounds[1:][local] - bounds[local]
        return lengths

    def corpus_tags(self, indices: Array) -> list[str]:
        """Return the tags of the sequences ``indices``, an integer array ``[n]``, as their files store them."""
        tags = np.empty(len(indices), object)
        for number, at, local in self._by_file(indices):
            stored = self._indexes[number].tags
            if stored.offset is None and self.get_total_num_seqs() <= _MAX_TAGS_HELD:
                # Picking such strings one by one costs more than reading the frames does.
                if number not in self._cached_tags:
                    everything = Spans(np.array([0]), np.array(stored.shape))
                    self._cached_tags[number] = self._read_file(number, stored, everything)
                tags[at] = self._cached_tags[number][local]
            else:
                tags[at] = self._read_file(number, stored, Spans(local, np.ones_like(local)))
        return decode_strings(tags)

    def _is_same_seq(self, index: int, other: int) -> bool:
        """Return whether both indices are one sequence of a file that is listed twice, to train on it more often."""
        one, two = (int(np.searchsorted(self._first_index, at, side="right")) - 1 for at in (index, other))
        is_same_file = self._indexes[one].absolute_path == self._indexes[two].absolute_path
        return is_same_file and bool(index - self._first_index[one] == other - self._first_index[two])

    @property
    def prefetch_depth(self) -> int:
        """0 if all arrays are contiguous: reading them directly is faster than asking a worker.

        :meta private:
        """
        return 0 if self._is_contiguous else super().prefetch_depth

    def read_rows(self, seq_idx: Array, spans: Mapping[str, Spans]) -> dict[str, Array]:
        if self.prefetch_depth:
            return super().read_rows(seq_idx, spans)
        indices = self.get_current_seq_order()[seq_idx]
        return {key: self._read(key, indices, wanted) for key, wanted in spans.items()}

    def _read(self, key: str, indices: Array, spans: Spans) -> Array:
        """Read one span of frames from each of the sequences `indices` [n], concatenated: [sum(length), ...]."""
        parts = []
        for number, at, local in self._by_file(indices):
            stream = self._indexes[number].streams[key]
            in_file = Spans(stream.bounds[local] + spans.start[at], spans.length[at])
            part, label_map = self._read_file(number, stream.array, in_file), self._file_label_maps[key][number]
            parts.append((at, label_map.apply(part) if label_map else part))
        if len(parts) == 1:
            return parts[0][1]
        dtype = np.result_type(*{part.dtype for _, part in parts})
        rows, starts = np.empty((spans.length.sum(), *parts[0][1].shape[1:]), dtype), packed_starts(spans.length)
        for at, part in parts:
            put_rows(rows, Spans(starts[at], spans.length[at]).rows(), part)
        return rows

    def _by_file(self, indices: Array) -> Iterator[tuple[int, slice | Array, Array]]:
        """Group `indices` by file. Yields the file's number, the positions in `indices`, and the file's indices."""
        if len(self._indexes) == 1:
            yield 0, slice(None), indices
        elif len(indices):
            numbers = np.searchsorted(self._first_index, indices, side="right") - 1
            order = np.argsort(numbers, kind="stable")
            for at in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
                number = int(numbers[at[0]])
                yield number, at, indices[at] - self._first_index[number]

    def _read_file(self, number: int, array: StoredArray, spans: Spans) -> Array:
        """Read spans of rows from one array of a file, opening the file if necessary."""
        index = self._indexes[number]
        try:
            reader = self._readers.get(number)
            if reader is None:
                if len(self._readers) >= _MAX_OPEN_FILES:
                    # Batches visit files in cycles, where closing the oldest would close the one needed next.
                    self._readers.popitem()
                reader = self._readers[number] = RowReader(index.absolute_path, index.stamp)
            return reader.read(array, spans)
        except OSError as error:
            raise DataError(f'dataset "{self.name}": {unreadable_error(index.path, error)}') from None


def _describe_key(key: str, stream: Stream) -> Tensor:
    """Describe a key. Features become float32 and labels int32, whatever the file stores."""
    stored = stream.array.dtype
    if stored.kind in "OS":
        dtype = "string"
    elif stored.kind == "f":
        dtype = "float32"
    elif stream.is_sparse and stream.num_labels:
        dtype = "int32"
    else:
        dtype = stored.name
    labels: dict[str, Any] = {"sparse": True, "dim": stream.num_labels} if stream.is_sparse else {}
    return Tensor(
        key,
        dtype=dtype,
        shape=(None, *stream.array.shape[1:]),
        available_for_inference=key == "data",
        **labels,
    )


def _check_alike(first: FileIndex, other: FileIndex) -> None:
    """Raise a `DataError` unless `other` has all keys of `first`, in the same shapes."""
    for key, stream in first.streams.items():
        found = other.streams[key].summary() if key in other.streams else "nothing"
        if found != stream.summary():
            are_labels = stream.is_sparse and key in other.streams and other.streams[key].is_sparse
            raise DataError(
                f'{other.path}: has {found} for the key "{key}", but {first.path} has {stream.summary()}. '
                + (_ONE_VOCABULARY if are_labels else "List only files of one kind.")
            )
