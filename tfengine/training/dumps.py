"""Write what `hdf_dump` layers see. The sequences wait in a nameless file, so the HDF file appears whole."""

import logging
import math
import os
import pickle
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfengine.data import Dataset, init_dataset, write_hdf
from tfengine.data.ragged import Array, Seq
from tfengine.errors import NetworkError
from tfengine.network.contexts import Dump
from tfengine.options import call_offering
from tfengine.tensor import Tensor, TensorDict, batch_dim

log = logging.getLogger(__name__)


def fetches_of(x: Tensor) -> list[Any]:
    return [x.raw_tensor, list(x.lengths.values())]


def one_sequence(spec: Tensor, fetched: Sequence[Any], row: int) -> Tensor:
    """A row of what `fetches_of` gave, without padding."""
    values, all_lengths = fetched
    lengths = {dim: int(lengths[row]) for dim, lengths in zip(spec.lengths, all_lengths, strict=True)}
    index = tuple(row if dim == batch_dim else slice(lengths.get(dim)) for dim in spec.dims)
    return spec.without([batch_dim]).with_value(np.array(np.asarray(values)[index]), lengths)


def as_frames(x: Tensor) -> tuple[Array, Sequence[int] | None]:
    """Dynamic axes come first, flattened into one, and features last. If several were flattened, also their sizes."""
    frame_dims = x.dynamic_dims or [dim for dim in x.dims if dim == x.time_dim]
    order = sorted(x.dims, key=lambda dim: (dim not in frame_dims, dim == x.feature_dim))
    values = x.raw_tensor.transpose([x.axis(dim) for dim in order])
    sizes, rest = values.shape[: len(frame_dims)], values.shape[len(frame_dims) :]
    return values.reshape(math.prod(sizes), *rest), sizes if len(sizes) > 1 else None


class _Spool(Dataset):
    def __init__(self, path: str, dump: Dump) -> None:
        super().__init__(name=dump.layer)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        self.dump, self._tags, self._offsets = dump, list[str](), list[int]()
        self._file = tempfile.TemporaryFile(dir=Path(path).parent)  # noqa: SIM115
        self.labels = {"data": list(dump.labels)} if dump.labels else {}

    def add(self, tag: str, seq: Seq) -> None:
        self._tags.append(tag)
        self._offsets.append(self._file.seek(0, os.SEEK_END))
        pickle.dump(seq, self._file)

    def describe(self) -> TensorDict:
        labels = {key: x.sparse_dim for key, x in self.dump.values.items() if x.sparse and x.dim}
        return TensorDict(
            {
                key: Tensor(key, None, rows.dtype.name, shape=(None, *rows.shape[1:]), sparse_dim=labels.get(key))
                for key, rows in self.read_seq(-1).items()
            }
        )

    def get_total_num_seqs(self) -> int:
        return len(self._tags)

    def corpus_tags(self, indices: Array) -> list[str]:
        return [self._tags[index] for index in indices]

    def read_seq(self, index: int) -> Mapping[str, Any]:
        self._file.seek(self._offsets[index])
        return pickle.load(self._file)  # only ever what `add` has written

    def close(self) -> None:
        self._file.close()


class DumpFiles:
    """The files of one model. Call `end_pass` after each pass over a dataset, and `close` at the end."""

    def __init__(self) -> None:
        self._open: dict[str, _Spool] = {}

    def add(self, dump: Dump, fetched: Mapping[str, Any], tags: Sequence[str], **of_pass: Any) -> None:
        if callable(dump.filename):
            path = os.fspath(call_offering("filename", dump.filename, of_pass))
        else:
            path = dump.filename.format(**of_pass) if dump.per_pass else dump.filename
        if path not in self._open:
            self._open[path] = self._begin(path, dump)
        for row, tag in enumerate(tags):
            seq = {}
            for key, spec in dump.values.items():
                seq[key], sizes = as_frames(one_sequence(spec, fetched[key], row))
                seq |= {"sizes" if key == "data" else f"{key}_sizes": np.array(sizes, np.int32)} if sizes else {}
            self._open[path].add(tag, seq)

    def _begin(self, path: str, dump: Dump) -> _Spool:
        exists = os.path.exists(path)
        if exists and not dump.extends:
            remedy = 'Remove it, put {dataset_name} and {epoch} into "filename", or set "extend_existing_file".'
            raise NetworkError(f'layer "{dump.layer}": {path} exists. {remedy}', layer=dump.layer, option="filename")
        spool = _Spool(path, dump)
        if exists:
            earlier = init_dataset(path)
            for index, tag in enumerate(earlier.get_all_tags()):
                spool.add(tag, dict(earlier.read_seq(index)))
        return spool

    def end_pass(self) -> None:
        self._write([path for path, spool in self._open.items() if spool.dump.per_pass])

    def close(self, *, complete: bool) -> None:
        self._write(list(self._open) if complete else [])
        for spool in self._open.values():
            spool.close()

    def _write(self, paths: Sequence[str]) -> None:
        for path in paths:
            count = write_hdf(self._open[path], path, overwrite=True)
            self._open.pop(path).close()
            log.info(f"wrote {count} sequences to {path}")
