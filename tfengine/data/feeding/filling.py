"""Turn a planned batch into padded arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfengine.data.base import checks
from tfengine.data.base.dataset import Dataset
from tfengine.data.batching.batch import Batch
from tfengine.data.ragged import Array, Spans, put_rows
from tfengine.errors import DataError, suggest
from tfengine.tensor import Tensor

META_KEYS = ("seq_tag", "seq_idx")
"""Every batch has these, whether or not `extern_data` lists them."""


def shapes_for_batches(
    batches: Sequence[Batch],
    *,
    data_keys: Iterable[str],
    dataset: Dataset | None = None,
    extern_data: Mapping[str, Tensor] | None,
    enforce_min_len1: bool = False,
) -> dict[str, list[int]] | None:
    """Each key's padded shape, batch axis first, if all of `batches` were stacked. None if there are none."""
    if extern_data is None:
        if dataset is None:
            raise TypeError("shapes_for_batches needs extern_data or a dataset.")
        extern_data = dataset._description
    if not batches:
        return None
    shapes = {}
    for key in data_keys:
        tensor = declared(extern_data, key)
        frames = 0
        if tensor.dynamic_dims:
            for batch in batches:
                _row_of(batch, key)
                frames = max(frames, int(batch.lengths(key).max()), int(enforce_min_len1))
        rows = sum(batch.num_slices for batch in batches)
        shapes[key] = [rows, *(frames if size is None else size for size in tensor.shape)]
    return shapes


def declared(extern_data: Mapping[str, Tensor], key: str) -> Tensor:
    if key not in extern_data:
        raise DataError(f'data_keys has "{key}", but extern_data does not. {suggest(key, extern_data)}')
    checks.check_layout(key, extern_data[key])
    return extern_data[key]


def fill_batch(batch: Batch, dataset: Dataset, tensors: Mapping[str, Tensor], *, min_width: int) -> dict[str, Any]:
    """Read, check and pad the keys of `tensors`. The arrays are new."""
    available = dataset.get_data_keys()
    for key in tensors:
        if key not in available:
            raise DataError(
                f'dataset "{dataset.name}": has no key "{key}", only {", ".join(available)}. '
                "Rename it in extern_data and the network, or use data that has it."
            )
        if f"{key}_seq_lens" in tensors and tensors[key].dynamic_dims:
            raise DataError(
                f'dataset "{dataset.name}": a batch needs the name "{key}_seq_lens" for the lengths of "{key}". '
                "Rename that key, or leave it out of data_keys."
            )
    spans = {key: _spans(batch, key, tensor, dataset) for key, tensor in tensors.items()}
    timed = {key: batch.segments.length[_row_of(batch, key)] for key, tensor in tensors.items() if tensor.dynamic_dims}
    checks.check_shared_dims(tensors, timed, lambda segment: dataset.describe_seq(batch.seq_idx[segment]))
    # A row of joined sequences goes by the name of its last one.
    named = batch.seq_idx[-batch.num_slices :]
    with dataset.noting_seqs_in_errors(batch.start_seq, batch.end_seq):
        rows, tags = dataset.rows(batch.seq_idx, spans), dataset.get_tags(named)
    result: dict[str, Any] = {}
    for key, tensor in tensors.items():
        values = _checked(rows[key], spans[key], key, tensor, batch, dataset)
        if key in timed:
            lengths = batch.lengths(key)
            result[key] = _padded(values, spans[key], batch, key, max(int(lengths.max()), min_width))
            result[f"{key}_seq_lens"] = lengths.astype(np.int32)
        else:
            result[key] = values.reshape(batch.num_slices, *(size or 0 for size in tensor.shape)).copy()
    return {**result, "seq_tag": tags, "seq_idx": named.tolist()}


def _row_of(batch: Batch, key: str) -> int:
    keys = batch.segments.keys
    if key not in keys or batch.segments.total[keys.index(key), 0] < 0:
        raise DataError(f'the batches were planned without the key "{key}". Add it to used_data_keys or the dataset.')
    return keys.index(key)


def _spans(batch: Batch, key: str, tensor: Tensor, dataset: Dataset) -> Spans:
    """The frames to read: for a key with no dynamic axis all, and else those of each segment that exist."""
    row = _row_of(batch, key)
    start, length, total = batch.segments.start[row], batch.segments.length[row], batch.segments.total[row]
    if tensor.dynamic_dims:
        first = np.minimum(np.maximum(start, 0), total)
        return Spans(first, np.maximum(np.minimum(start + length, total) - first, 0))
    if batch.num_slices != len(batch.segments):
        raise DataError(
            f'dataset "{dataset.name}", key "{key}": has one value for each sequence, so sequences cannot be joined. '
            "Plan the batches with recurrent_net=True."
        )
    return Spans(np.zeros_like(total), total)


def _checked(rows: Array, spans: Spans, key: str, tensor: Tensor, batch: Batch, dataset: Dataset) -> Array:
    def place_of_segment(segment: int) -> str:
        return f'{dataset.describe_seq(batch.seq_idx[segment])}, key "{key}"'

    def place_of_row(row: int) -> str:
        return place_of_segment(spans.owner(row) if len(rows) else 0)

    if tensor.dynamic_dims:
        checks.check_frame_shape(tensor, rows, place_of_row)
    else:
        checks.check_whole_shape(tensor, spans.length, rows.shape[1:], place_of_segment)
    return checks.validate_and_cast(tensor, rows, place_of_row)


def _padded(rows: Array, spans: Spans, batch: Batch, key: str, width: int) -> Array:
    shape = (batch.num_slices * width, *rows.shape[1:])
    padded = np.full(shape, "", object) if rows.dtype.hasobject else np.zeros(shape, rows.dtype)
    offsets = np.arange(batch.num_slices) * width if batch.offsets is None else batch.offsets
    context_before_start = spans.start - batch.segments.start[_row_of(batch, key)]
    put_rows(padded, Spans(offsets + context_before_start, spans.length).rows(), rows)
    return padded.reshape(batch.num_slices, width, *rows.shape[1:])
