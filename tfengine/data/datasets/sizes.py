"""Describe keys from RETURNN's pairs of size and rank, such as `{"data": (40, 2), "classes": (50, 1)}`."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfengine.errors import OptionError
from tfengine.options import check_option
from tfengine.tensor import Tensor


def parse_sizes(option: str, value: Any) -> dict[str, tuple[int, int]]:
    """Parse an option into a pair of size and rank for each key.

    A number alone is the size of "classes". A size without a rank means features for "data", and labels for other keys.
    """
    given = check_option(option, value, int | Mapping[str, int | Sequence[int]] | None) or {}
    sizes = {}
    if isinstance(given, int):
        given = {"classes": given}
    for key, entry in given.items():
        default_rank = 2 if key == "data" else 1
        pair = (entry, default_rank) if isinstance(entry, int) else entry
        if len(pair) != 2 or min(pair) < 0:
            raise OptionError(option, f'"{key}" has {entry}. Give its size and rank, as in (40, 2) or (50, 1).')
        sizes[key] = pair
    return sizes


def plain_tensor(key: str, shape: Sequence[int | None], dtype: str, num_labels: int | None = None) -> Tensor:
    """Describe a key with new axes. Integers without a feature axis, or with `num_labels`, are labels."""
    sparse = "int" in dtype and (bool(num_labels) or tuple(shape) in ((), (None,)))
    labels: dict[str, Any] = {"sparse": True, "dim": num_labels or None} if sparse else {}
    return Tensor(key, dtype=dtype, shape=shape, available_for_inference=key == "data", **labels)


def tensors_of(sizes: Mapping[str, tuple[int, int]]) -> dict[str, Tensor]:
    """Describe keys from their size and rank: labels [time] for the rank 1, and otherwise features [time, size]."""
    return {
        key: plain_tensor(key, (None,), "int32", size) if rank == 1 else plain_tensor(key, (None, size), "float32")
        for key, (size, rank) in sizes.items()
    }


def apply_sizes(option: str, tensor: Tensor, sizes: Mapping[str, tuple[int, int]]) -> Tensor:
    """Return `tensor` with the number of labels from `sizes`. For features, a size that disagrees is an error."""
    if tensor.name not in sizes:
        return tensor
    size, rank = sizes[tensor.name]
    if rank != len(tensor.shape) or (rank > 1 and not tensor.sparse and size != tensor.shape[-1]):
        raise OptionError(
            option, f'"{tensor.name}" has {(size, rank)}, but the data is {tensor.describe()}. Correct it.'
        )
    return plain_tensor(tensor.name, tensor.shape, tensor.dtype, size) if tensor.sparse else tensor
