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


def fill_batch(batch: Batch, dataset: Dataset, tensors: Mapping[str, Tensor], *, min_width: int) -> dict[str, Any]:
    """Read, validate and pad the keys of `tensors` for one planned batch.

    Returns new arrays: [batch, time, ...] and `<key>_seq_lens` [batch] for a key with a time axis, and [batch, ...] for
    any other. Time axes are at least `min_width` long. `seq_tag` and `seq_idx` are lists.
    """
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
    spans = {key: _frames_to_read(batch, key, tensor, dataset) for key, tensor in tensors.items()}
    timed = {key: batch.segments.length[_key_row(batch, key)] for key, tensor in tensors.items() if tensor.dynamic_dims}
    checks.check_shared_dims(tensors, timed, lambda segment: dataset.describe_seq(batch.seq_idx[segment]))
    # A row of joined sequences gets the tag of its last one.
    named = batch.seq_idx[-batch.num_slices :]
    with dataset.noting_seqs_in_errors(batch.start_seq, batch.end_seq):
        rows, tags = dataset.get_rows(batch.seq_idx, spans), dataset.get_tags(named)
    result: dict[str, Any] = {}
    for key, tensor in tensors.items():
        values = _validate_rows(rows[key], spans[key], key, tensor, batch, dataset)
        if key in timed:
            lengths = batch.lengths(key)
            result[key] = _pad_rows(values, spans[key], batch, key, max(int(lengths.max()), min_width))
            result[f"{key}_seq_lens"] = lengths.astype(np.int32)
        else:
            result[key] = values.reshape(batch.num_slices, *(size or 0 for size in tensor.shape)).copy()
    return {**result, "seq_tag": tags, "seq_idx": named.tolist()}


def _frames_to_read(batch: Batch, key: str, tensor: Tensor, dataset: Dataset) -> Spans:
    """Return the frames of each segment that lie inside its sequence. A key without a time axis is read whole."""
    row = _key_row(batch, key)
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


def _validate_rows(rows: Array, spans: Spans, key: str, tensor: Tensor, batch: Batch, dataset: Dataset) -> Array:
    """Validate the shape and values of `rows` [frames, ...], and cast them to the dtype of `tensor`."""

    def place_of_segment(segment: int) -> str:
        return f'{dataset.describe_seq(batch.seq_idx[segment])}, key "{key}"'

    def place_of_row(row: int) -> str:
        return place_of_segment(spans.owner(row) if len(rows) else 0)

    if tensor.dynamic_dims:
        checks.check_frame_shape(tensor, rows, place_of_row)
    else:
        checks.check_whole_shape(tensor, spans.length, rows.shape[1:], place_of_segment)
    return checks.validate_and_cast(tensor, rows, place_of_row)


def _pad_rows(rows: Array, spans: Spans, batch: Batch, key: str, width: int) -> Array:
    """Scatter the concatenated `rows` [frames, ...] into a zero-padded array [batch, width, ...]."""
    shape = (batch.num_slices * width, *rows.shape[1:])
    padded = np.full(shape, "", object) if rows.dtype.hasobject else np.zeros(shape, rows.dtype)
    offsets = np.arange(batch.num_slices) * width if batch.offsets is None else batch.offsets
    context_before_start = spans.start - batch.segments.start[_key_row(batch, key)]
    put_rows(padded, Spans(offsets + context_before_start, spans.length).rows(), rows)
    return padded.reshape(batch.num_slices, width, *rows.shape[1:])


def shapes_for_batches(
    batches: Sequence[Batch],
    *,
    data_keys: Iterable[str],
    dataset: Dataset | None = None,
    extern_data: Mapping[str, Tensor] | None,
    enforce_min_len1: bool = False,
) -> dict[str, list[int]] | None:
    """Return the shape that each key would have if some planned batches were padded and stacked. No data is read.

    :param batches: Planned batches, such as a result of :meth:`BatchSetGenerator.peek_next_n`.
    :param data_keys: The keys to give shapes for.
    :param dataset: The dataset whose description is used if ``extern_data`` is None.
    :param extern_data: The axes of each key.
    :param enforce_min_len1: Give time axes a length of at least 1.
    :returns: ``[batch, time, ...]`` for each key, or ``[batch, ...]`` without a time axis. None if ``batches`` is
        empty.
    :raises DataError: If a key is not described, or the batches were planned without it.
    :raises TypeError: If both ``extern_data`` and ``dataset`` are None.
    """
    if extern_data is None:
        if dataset is None:
            raise TypeError("shapes_for_batches needs extern_data or a dataset.")
        extern_data = dataset._description
    if not batches:
        return None
    shapes = {}
    for key in data_keys:
        tensor = declared_tensor(extern_data, key)
        frames = 1 if enforce_min_len1 else 0
        if tensor.dynamic_dims:
            for batch in batches:
                _key_row(batch, key)
                frames = max(frames, int(batch.lengths(key).max()))
        rows = sum(batch.num_slices for batch in batches)
        shapes[key] = [rows, *(frames if size is None else size for size in tensor.shape)]
    return shapes


def declared_tensor(extern_data: Mapping[str, Tensor], key: str) -> Tensor:
    """Return the key's tensor in `extern_data`, after validating that a dataset can supply it."""
    if key not in extern_data:
        raise DataError(f'data_keys has "{key}", but extern_data does not. {suggest(key, extern_data)}')
    checks.check_layout(key, extern_data[key])
    return extern_data[key]


def _key_row(batch: Batch, key: str) -> int:
    """Return the key's row in the arrays of `batch.segments`. Raises a `DataError` if it was not planned."""
    keys = batch.segments.keys
    if key not in keys or batch.segments.total[keys.index(key), 0] < 0:
        raise DataError(f'the batches were planned without the key "{key}". Add it to used_data_keys or the dataset.')
    return keys.index(key)
