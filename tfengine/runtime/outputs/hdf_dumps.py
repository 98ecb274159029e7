"""Write the values that `hdf_dump` layers see. They collect in a spool file, so that the HDF file appears complete."""

import logging
import math
import os
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfengine.data import Dataset, init_dataset, write_hdf
from tfengine.data.ragged import Array, Seq
from tfengine.errors import NetworkError
from tfengine.network.protocol.build import Dump
from tfengine.options import call_with_accepted
from tfengine.runtime.outputs.append_only_file import AppendOnlyFile, Entry
from tfengine.tensor import Tensor, TensorDict, batch_dim

log = logging.getLogger(__name__)
SPOOL_FORMAT = 1


def fetches_of(x: Tensor) -> list[Any]:
    """Return what to fetch for a tensor: its padded values, and the lengths [B] of each dynamic axis."""
    return [x.raw_tensor, list(x.lengths.values())]


def one_sequence(spec: Tensor, fetched: Sequence[Any], row: int) -> Tensor:
    """Return sequence `row` of the fetched `fetches_of(spec)`, without the batch axis and without padding."""
    values, all_lengths = fetched
    lengths = {dim: int(lengths[row]) for dim, lengths in zip(spec.lengths, all_lengths, strict=True)}
    index = tuple(row if dim == batch_dim else slice(lengths.get(dim)) for dim in spec.dims)
    return spec.without([batch_dim]).with_value(np.array(np.asarray(values)[index]), lengths)


def as_frames(x: Tensor) -> tuple[Array, Sequence[int] | None]:
    """Return one sequence as [frames, ..., features], with all dynamic axes flattened into the first.

    The second result has the sizes of those axes if there were several, and is None otherwise.
    """
    frame_dims = x.dynamic_dims or [dim for dim in x.dims if dim == x.time_dim]
    order = sorted(x.dims, key=lambda dim: (dim not in frame_dims, dim == x.feature_dim))
    values = x.raw_tensor.transpose([x.axis(dim) for dim in order])
    sizes, rest = values.shape[: len(frame_dims)], values.shape[len(frame_dims) :]
    return values.reshape(math.prod(sizes), *rest), sizes if len(sizes) > 1 else None


def _whole_batch(dump: Dump, fetched: Mapping[str, Any], tags: Sequence[str]) -> Seq:
    """Return a batch as one sequence, with the sizes [B, axes] of its rows. Only "data" keeps its features."""
    seq: Seq = {"seq_tags": np.array([tag.encode() for tag in tags], object)}
    for key, spec in dump.values.items():
        values, all_lengths = fetched[key]
        lengths = dict(zip(spec.lengths, all_lengths, strict=True))
        kept = [dim for dim in spec.dims if dim == spec.feature_dim and dim.is_static() and key == "data"]
        axes = sorted(spec.without([batch_dim, *kept]).dims, key=lambda dim: (dim.is_static(), dim == spec.feature_dim))
        values = np.transpose(values, [spec.axis(dim) for dim in (batch_dim, *axes, *kept)])
        seq[key] = values.reshape(-1, *values.shape[1 + len(axes) :])
        sizes = [np.broadcast_to(lengths.get(dim, dim.size or 0), len(values)) for dim in axes] or [
            np.zeros(len(values))
        ]
        seq["seq_sizes" if key == "data" else f"{key}_seq_lens"] = np.stack(sizes, 1).astype(np.int32)
    return seq


class _Spool(Dataset):
    """Collects the sequences of one HDF file, and offers them to the HDF writer as a dataset.

    Its first entry holds the format, and how many sequences were inherited from an existing HDF file.
    """

    def __init__(self, dump: Dump, entries: AppendOnlyFile) -> None:
        super().__init__(name=dump.layer)
        self.dump, self.entries, self._tags, self._offsets = dump, entries, list[str](), list[int]()
        self.labels = {"data": list(dump.labels)} if dump.labels else {}
        self.is_written, self.is_in_checkpoint = False, False

    def begin(self, earlier: Dataset | None) -> None:
        """Empty the spool, and copy into it the sequences of the `earlier` file that is being extended."""
        tags = earlier.get_all_tags() if earlier else []
        self.entries.file.truncate(0)
        self.entries.add(Entry({"format": SPOOL_FORMAT, "inherited": len(tags)}, []))
        for index, tag in enumerate(tags):
            assert earlier
            self.add(tag, dict(earlier.read_seq(index)))

    def rewind(self, count: int | None) -> bool:
        """Keep the first `count` sequences of an earlier run's spool, by default the inherited ones.

        Return False if the spool has fewer, or has another format.
        """
        found = self.entries.scan()
        if not (first := next(found, None)) or first[1].facts.get("format") != SPOOL_FORMAT:
            return False
        count = first[1].facts["inherited"] if count is None else count
        places = [(offset, entry.facts["tag"]) for offset, entry in found]
        if len(places) < count:
            return False
        if len(places) > count:
            self.entries.file.truncate(places[count][0])
        self._offsets, self._tags = [offset for offset, _ in places[:count]], [tag for _, tag in places[:count]]
        return True

    def add(self, tag: str, seq: Seq) -> None:
        arrays = [x.astype(bytes) if x.dtype.hasobject else x for x in map(np.asarray, seq.values())]
        self._offsets.append(self.entries.add(Entry({"tag": tag, "keys": list(seq)}, arrays)))
        self._tags.append(tag)
        self.is_written = self.is_in_checkpoint = False

    def describe(self) -> TensorDict:
        labels = {key: x.sparse_dim for key, x in self.dump.values.items() if x.sparse and x.dim}
        return TensorDict(
            {
                key: Tensor(key, None, rows.dtype.str, shape=(None, *rows.shape[1:]), sparse_dim=labels.get(key))
                for key, rows in self.read_seq(-1).items()
            }
        )

    def get_total_num_seqs(self) -> int:
        return len(self._tags)

    def corpus_tags(self, indices: Array) -> list[str]:
        return [self._tags[index] for index in indices]

    def read_seq(self, index: int) -> Mapping[str, Any]:
        entry = self.entries.read(self._offsets[index])
        return dict(zip(entry.facts["keys"], entry.arrays, strict=True))


class DumpFiles:
    """Holds the spools of a model's `hdf_dump` layers. Call `end_pass` after each pass, and `close` at the end."""

    def __init__(self) -> None:
        self._spools: dict[str, _Spool] = {}
        self._model: str | None = None

    def keep_beside(self, model: str) -> None:
        """Keep the spools in files beside the model's checkpoints, so that a resumed training can continue them."""
        self._model = model

    def resume(self, saved: Mapping[str, Any], dumps: Sequence[Dump]) -> list[str]:
        """Rewind the spools to the state that `checkpoint` returned.

        Return the layers whose sequences were restored.
        """
        by_layer = {dump.layer: dump for dump in dumps}
        for path, facts in saved.items():
            if facts["layer"] in by_layer and self._spool_path(path).exists():
                spool = self._open(path, by_layer[facts["layer"]])
                if spool.rewind(facts["count"]):
                    spool.is_written, self._spools[path] = facts["is_written"], spool
                else:
                    spool.entries.file.close()
        return [spool.dump.layer for spool in self._spools.values()]

    def checkpoint(self) -> dict[str, Any]:
        """Flush the spools, and return their state for a checkpoint. The previous checkpoint must be on the disk."""
        for path, spool in list(self._spools.items()):
            if spool.is_written and spool.is_in_checkpoint:
                self._remove(path)
            else:
                os.fsync(spool.entries.file.fileno())
                spool.is_in_checkpoint = spool.is_written
        return {
            path: {"layer": spool.dump.layer, "count": spool.get_total_num_seqs(), "is_written": spool.is_written}
            for path, spool in self._spools.items()
        }

    def add(self, dump: Dump, fetched: Mapping[str, Any], tags: Sequence[str], **of_pass: Any) -> None:
        """Append the sequences of one batch. `of_pass` has the `dataset_name` and the `epoch`, for the file's name."""
        if callable(dump.filename):
            path = os.fspath(call_with_accepted("filename", dump.filename, of_pass))
        else:
            path = dump.filename.format(**of_pass) if dump.per_pass else dump.filename
        if path not in self._spools:
            self._begin(path, dump)
        elif self._spools[path].is_written:
            _refuse_overwriting(path, dump)
        if dump.whole_batches:
            self._spools[path].add("<->".join(tags), _whole_batch(dump, fetched, tags))
            return
        for row, tag in enumerate(tags):
            seq = {}
            for key, spec in dump.values.items():
                seq[key], sizes = as_frames(one_sequence(spec, fetched[key], row))
                if sizes:
                    seq["sizes" if key == "data" else f"{key}_sizes"] = np.array(sizes, np.int32)
            self._spools[path].add(tag, seq)

    def _begin(self, path: str, dump: Dump) -> None:
        """Open the spool of the HDF file `path`.

        Raise if that would overwrite a file which this model did not write.
        """
        # A spool that is already there shows that a killed run of this model wrote the file, after its checkpoint.
        is_own = self._model is not None and self._spool_path(path).exists()
        if not is_own:
            _refuse_overwriting(path, dump)
        spool = self._spools[path] = self._open(path, dump)
        if not (is_own and spool.rewind(None)):
            _refuse_overwriting(path, dump)
            spool.begin(init_dataset(path) if os.path.exists(path) else None)

    def _spool_path(self, path: str) -> Path:
        model = Path(self._model or "")
        return model.with_name(f".{model.name}.{zlib.crc32(os.fsencode(path)):08x}.spool")

    def _open(self, path: str, dump: Dump) -> _Spool:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        if self._model:
            return _Spool(dump, AppendOnlyFile(self._spool_path(path), self._spool_path(path).open("a+b", buffering=0)))
        nameless = tempfile.TemporaryFile(buffering=0, dir=Path(path).parent)  # noqa: SIM115
        return _Spool(dump, AppendOnlyFile(Path(path), nameless))

    def _remove(self, path: str) -> None:
        self._spools.pop(path).entries.file.close()
        if self._model:
            self._spool_path(path).unlink(missing_ok=True)

    def end_pass(self) -> None:
        """Write the HDF files that are named per pass."""
        self._write([path for path, spool in self._spools.items() if spool.dump.per_pass])

    def close(self, *, complete: bool) -> None:
        """Close the spools. If the work is `complete`, first write all HDF files and remove the spools."""
        try:
            if complete:
                self._write(list(self._spools))
                for path in list(self._spools):
                    self._remove(path)
        finally:
            for spool in self._spools.values():
                spool.entries.file.close()

    def _write(self, paths: Sequence[str]) -> None:
        for path in paths:
            if not (spool := self._spools[path]).is_written:
                count = write_hdf(spool, path, overwrite=True)
                spool.is_written = True
                log.info(f"wrote {count} sequences to {path}")


def _refuse_overwriting(path: str, dump: Dump) -> None:
    if os.path.exists(path) and not dump.extends:
        remedy = 'Remove it, put {dataset_name} and {epoch} into "filename", or set "extend_existing_file".'
        raise NetworkError(f'layer "{dump.layer}": {path} exists. {remedy}', layer=dump.layer, option="filename")
