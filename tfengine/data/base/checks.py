"""Validate sequences and batches against their description. Tags are looked up only for an error message."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from tfengine.data.ragged import Array, Seq
from tfengine.errors import DataError
from tfengine.tensor import Dim, Tensor, batch_dim

PlaceOf = Callable[[int], str]
"""A function that names the dataset, sequence and key of a row, for an error message."""


def check_layout(key: str, tensor: Tensor) -> None:
    """Raise a `DataError` unless a dataset can supply batches with the axes of `tensor`."""
    if batch_dim not in tensor.dims or None in tensor.shape[1:]:
        raise DataError(
            f'extern_data, key "{key}": a dataset cannot supply {tensor.describe()}. '
            "It needs a batch axis and at most one dynamic axis, before all static ones."
        )


def validate_seq(seq: Mapping[str, Any], tensors: Mapping[str, Tensor], make_error: Callable[[str], DataError]) -> Seq:
    """Return an array [time, ...] for each key of `tensors`. A scalar becomes one frame.

    `make_error` builds the error from a phrase that says what was found, such as 'no key "data"'.
    """
    arrays = {}
    for key, tensor in tensors.items():
        if key not in seq:
            raise make_error(f'no key "{key}"')
        array, expected = np.asarray(seq[key]), tensor.shape
        if array.shape == (0,) and expected[:1] == (None,) and None not in expected[1:]:
            array = array.reshape(0, *expected[1:])
        if array.ndim != len(expected) or any(a not in (None, b) for a, b in zip(expected, array.shape, strict=True)):
            raise make_error(f'the shape {array.shape} for the key "{key}", which is described as {expected}')
        arrays[key] = array if array.ndim else array[None]
    return arrays


def check_frame_shape(tensor: Tensor, rows: Array, place_of: PlaceOf) -> None:
    """Raise a `DataError` unless `rows` [frames, ...] has the frame shape of `tensor`."""
    found, expected = rows.shape[1:], tensor.shape[1:]
    if found == expected:
        return
    if len(found) == len(expected) == 1:
        problem, remedy = f"{found[0]} features", f'Set its "dim" to {found[0]}'
    elif not found and rows.dtype.kind in "iu":
        problem, remedy = "one label in each frame", 'Declare it with "sparse": True'
    elif tensor.sparse:
        problem, remedy = f"dense frames of shape {found}", 'Declare it without "sparse"'
    else:
        problem, remedy = f"frames of shape {found}", f'Set its "shape" to {(None, *found)}'
    raise DataError(
        f"{place_of(0)}: has {problem}, but extern_data says {tensor.describe()}. {remedy}, or use other data."
    )


def check_whole_shape(tensor: Tensor, lengths: Array, frame: tuple[int, ...], place_of_seq: PlaceOf) -> None:
    """Raise a `DataError` unless each sequence has the shape of `tensor`, which has no dynamic axis.

    Leading axes of size 1 do not matter, because HDF stores one label as one frame.
    """
    for length in np.unique(lengths).tolist():
        if _without_leading_ones((length, *frame)) != _without_leading_ones(tensor.shape):
            raise DataError(
                f"{place_of_seq(int(np.argmax(lengths == length)))}: has the shape {(length, *frame)}, but extern_data "
                f'says {tensor.describe()}. Set its "shape" to {(None, *frame)}, or use other data.'
            )


def _without_leading_ones(shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
    return _without_leading_ones(shape[1:]) if shape[:1] == (1,) else shape


def validate_and_cast(tensor: Tensor, rows: Array, place_of: PlaceOf) -> Array:
    """Cast `rows` [frames, ...] to the dtype of `tensor`. A value that is out of range or not finite is an error."""
    wanted = numpy_dtype(tensor)
    if not rows.size:
        return rows.astype(wanted)
    accepted_kinds = {"O": "OSU", "c": "biufc", "f": "biuf"}.get(wanted.kind, "biu")
    if rows.dtype.kind not in accepted_kinds:
        found = "string" if rows.dtype.kind in "OSU" else rows.dtype.name
        # One sequence with fractions turns the whole batch into floats, so look for that sequence.
        first = int(np.argmax(rows != np.floor(rows))) if rows.dtype.kind == "f" else 0
        place = place_of(first // rows[0:1].size)
        raise DataError(
            f"{place}: holds {found} values such as {rows.item(first)!r}, but extern_data says {tensor.describe()}. "
            f'Declare it with "dtype": "{found}"{" and not as sparse" if tensor.sparse else ""}, or convert the data.'
        )
    if wanted.kind == "O":
        texts = [text.decode(errors="backslashreplace") if isinstance(text, bytes) else str(text) for text in rows.flat]
        return np.array(texts, object).reshape(rows.shape)
    if tensor.sparse and tensor.dim is not None:
        remedy = f'Labels must lie in 0 to {tensor.dim - 1}: correct the data, or the "dim" in extern_data.'
        _check_range(rows, 0, tensor.dim - 1, "label", remedy, place_of)
    if wanted.kind in "biu" and not np.can_cast(rows.dtype, wanted):
        minimum, maximum = (0, 1) if wanted.kind == "b" else (np.iinfo(wanted).min, np.iinfo(wanted).max)
        remedy = f'That does not fit {wanted.name}: give extern_data a wider "dtype".'
        _check_range(rows, minimum, maximum, "value", remedy, place_of)
    with np.errstate(over="ignore"):
        cast = rows.astype(wanted, copy=False)
    if wanted.kind in "fc" and not np.isfinite(cast).all():
        remedy = f"Features must be finite in {wanted.name}: correct the sequence or leave it out."
        _raise_for_first(rows, ~np.isfinite(cast), "value", remedy, place_of)
    return cast


def numpy_dtype(tensor: Tensor) -> np.dtype[Any]:
    """Return the NumPy dtype for a tensor. NumPy has no bfloat16, so such a key is filled with float32."""
    return np.dtype({"string": "object", "bfloat16": "float32"}.get(tensor.dtype, tensor.dtype))


def _check_range(rows: Array, minimum: int, maximum: int, noun: str, remedy: str, place_of: PlaceOf) -> None:
    if rows.min().item() < minimum or rows.max().item() > maximum:
        exact = rows.astype(object)
        _raise_for_first(rows, (exact < minimum) | (exact > maximum), noun, remedy, place_of)


def _raise_for_first(rows: Array, wrong: Array, noun: str, remedy: str, place_of: PlaceOf) -> NoReturn:
    """Raise a `DataError` for the first value of `rows` where the mask `wrong` is True."""
    position = tuple(np.argwhere(wrong)[0])
    raise DataError(f"{place_of(int(position[0]))}: has the {noun} {rows[position]}. {remedy}")


def check_shared_dims(tensors: Mapping[str, Tensor], lengths: Mapping[str, Array], place_of_seq: PlaceOf) -> None:
    """Raise a `DataError` if keys that share a dynamic Dim differ in length: a Dim has only one set of lengths."""
    owners: dict[Dim, str] = {}
    for key, length in lengths.items():
        (dim,) = tensors[key].dynamic_dims
        owner = owners.setdefault(dim, key)
        if owner != key and (lengths[owner] != length).any():
            at = int((lengths[owner] != length).argmax())
            raise DataError(
                f'{place_of_seq(at)}: "{owner}" has {lengths[owner][at]} frames and "{key}" has {length[at]}, but in '
                f'extern_data they share the axis "{dim.name}". Give each a Dim of its own, or correct the data.'
            )
