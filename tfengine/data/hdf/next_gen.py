"""NextGenHDFDataset: HDF files that store each sequence of each stream as an array of its own."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.hdf.index import decode_strings
from tfengine.data.hdf.rows import open_hdf, unreadable_error
from tfengine.data.io.file_stamp import FileStamp
from tfengine.data.io.shards import HDF_ENDINGS, find_shards
from tfengine.data.options.dataset_options import dataset_option_errors
from tfengine.data.ragged import Array
from tfengine.errors import DataError, OptionError, suggest
from tfengine.options import check_option
from tfengine.tensor import Tensor, TensorDict

_RANKS = {"feature_sequence": 2, "sparse": 1, "segment_alignment": 2}
"""By the attribute "parser" of a stream, the number of axes of its arrays."""
_MAX_OPEN_FILES = 32


@dataclass(frozen=True)
class _Stream:
    """What the arrays of one stream have in common. `dim` is the number of features or labels."""

    parser: str
    dim: int

    def __str__(self) -> str:
        return f'"{self.parser}" of size {self.dim}'


@dataclass(frozen=True)
class _File:
    """The index of one file. `lengths` has each stream's, as [len(tags)]."""

    stamp: FileStamp
    absolute_path: str
    tags: list[str]
    streams: dict[str, _Stream]
    lengths: dict[str, Array]


class NextGenHDFDataset(Dataset):
    """Reads files with the array "seq_names", and with an array "streams/<stream>/data/<tag>" for each sequence.

    Each stream is a key, and `input_stream_name` is also the key "data".
    """

    block_size = 65536

    def __init__(self, input_stream_name: str, files: str | Sequence[str], **options: Any) -> None:
        super().__init__(**options)
        with dataset_option_errors(self.name):
            self.files = find_shards(check_option("files", files, str | Sequence[str]), HDF_ENDINGS)
            if not self.files:
                raise OptionError("files", "is empty. List at least one HDF file.")
            indexes = [_read_index(path) for path in self.files]
            self._indexes = [index for index in indexes if index.tags] or indexes[:1]
            self._streams = self._indexes[0].streams
            if check_option("input_stream_name", input_stream_name, str) not in self._streams:
                hint = suggest(input_stream_name, self._streams)
                raise OptionError("input_stream_name", f'{self.files[0]} has no stream "{input_stream_name}". {hint}')
            if input_stream_name != "data" and "data" in self._streams:
                raise OptionError("input_stream_name", 'would hide the stream "data". Rename that, or choose it.')
        for index in self._indexes[1:]:
            _check_alike(self._indexes[0], index)
        self._stream_of = {"data": input_stream_name, **{name: name for name in self._streams}}
        self._tags = [tag for index in self._indexes for tag in index.tags]
        self._file_of = np.repeat(np.arange(len(self._indexes)), [len(index.tags) for index in self._indexes])
        self._lengths = {name: np.concatenate([x.lengths[name] for x in self._indexes]) for name in self._streams}
        self._open_files: dict[tuple[int, str], h5py.File] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open_files": {}}

    def own_files(self) -> list[str]:
        return self.files

    def describe(self) -> TensorDict:
        tensors = {}
        for key, name in self._stream_of.items():
            stream = self._streams[name]
            is_sparse = stream.parser != "feature_sequence"
            tensors[key] = Tensor(key, dim=stream.dim, sparse=is_sparse, available_for_inference=key == "data")
        return TensorDict(tensors)

    def get_total_num_seqs(self) -> int:
        return len(self._tags)

    def corpus_tags(self, indices: Array) -> list[str]:
        return [self._tags[index] for index in indices.tolist()]

    def corpus_lengths(self, indices: Array) -> dict[str, Array]:
        return {key: self._lengths[name][indices] for key, name in self._stream_of.items()}

    def _is_same_seq(self, index: int, other: int) -> bool:
        return len({self._indexes[self._file_of[at]].absolute_path for at in (index, other)}) == 1

    def read_seq(self, index: int) -> dict[str, Array]:
        file_index = self._indexes[self._file_of[index]]
        file_index.stamp.check(file_index.absolute_path)
        try:
            file = self._open(file_index.absolute_path)
            arrays = {name: _array_of(file, name, self._tags[index])[...] for name in self._streams}
        except (OSError, KeyError) as error:
            raise unreadable_error(file_index.stamp.path, error) from None
        for name, stream in self._streams.items():
            if stream.parser == "segment_alignment":
                arrays[name] = _frames_of_segments(arrays[name])
        return {key: arrays[name] for key, name in self._stream_of.items()}

    def _open(self, path: str) -> h5py.File:
        key = os.getpid(), path  # a forked worker must not share its parent's position in the file
        if key not in self._open_files:
            if len(self._open_files) >= _MAX_OPEN_FILES:
                self._open_files.popitem()
            self._open_files[key] = open_hdf(path)
        return self._open_files[key]


def _array_of(file: h5py.File, stream: str, tag: str) -> h5py.Dataset:
    return file["streams"][stream]["data"][tag.replace("/", "\\")]  # a slash would make a group


def _frames_of_segments(segments: Array) -> Array:
    """Turn rows of label and duration into two values for each frame: the label, and whether a segment ends there."""
    labels, durations = segments.T
    frames = np.zeros((durations.sum(), 2), segments.dtype)
    frames[:, 0] = np.repeat(labels, durations)
    frames[np.cumsum(durations)[durations > 0] - 1, 1] = 1
    return frames.ravel()


def _read_index(path: str) -> _File:
    try:
        stamp = FileStamp.of(path)
    except OSError as error:
        raise DataError(f"{path}: cannot be opened ({error.strerror}). Check the path.") from None
    try:
        with open_hdf(path) as file:
            if "seq_names" not in file or "streams" not in file:
                raise DataError(f'{path}: lacks "seq_names" or "streams". For another layout, try "HDFDataset".')
            tags, streams, lengths = decode_strings(file["seq_names"][...]), {}, {}
            for name in file["streams"]:
                streams[name], lengths[name] = _read_stream(file, name, tags, f'{path}, stream "{name}"')
    except (OSError, KeyError, RuntimeError) as error:  # what h5py raises for a damaged file
        raise unreadable_error(path, error) from None
    return _File(stamp, os.path.abspath(path), tags, streams, lengths)


def _read_stream(file: h5py.File, name: str, tags: Sequence[str], place: str) -> tuple[_Stream, Array]:
    """Check the arrays of a stream, and return its description and its lengths [len(tags)]."""
    group = file["streams"][name]
    parser = group.attrs.get("parser", "")
    parser = parser.decode() if isinstance(parser, bytes) else parser
    if parser not in _RANKS:
        raise DataError(f'{place}: the attribute "parser" is "{parser}". {suggest(parser, _RANKS)}')
    frame_shape = (2,) if parser == "segment_alignment" else None
    lengths = []
    for tag in tags:
        try:
            array = _array_of(file, name, tag)
        except KeyError:
            raise DataError(f'{place}: lacks the sequence "{tag}". Add it, or remove it from "seq_names".') from None
        frame_shape = frame_shape or array.shape[1:]
        if array.ndim != _RANKS[parser] or array.shape[1:] != frame_shape:
            problem = f'the shape {array.shape} does not fit the parser "{parser}" or the other sequences'
            raise DataError(f'{place}, sequence "{tag}": {problem}. Write the file again.')
        lengths.append(2 * array[:, 1].sum() if parser == "segment_alignment" else len(array))
    if parser == "feature_sequence":
        dim = frame_shape[0] if frame_shape else 1
    elif "feature_names" in group:
        dim = len(group["feature_names"])
    else:
        raise DataError(f'{place}: lacks "feature_names", which gives the number of labels. Write the file again.')
    return _Stream(parser, dim), np.array(lengths, np.int64)


def _check_alike(first: _File, other: _File) -> None:
    for name, stream in first.streams.items():
        if other.streams.get(name) != stream:
            raise DataError(
                f'{other.stamp.path}: has {other.streams.get(name, "nothing")} for the stream "{name}", but '
                f"{first.stamp.path} has {stream}. List only files of one kind."
            )
