"""Describe keys from RETURNN's pairs of size and rank, such as `{"data": (40, 2), "classes": (50, 1)}`."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfengine.errors import OptionError
from tfengine.options import check_option
from tfengine.tensor import Tensor


def parse_sizes(option: str, value: Any) -> dict[str, tuple[int, int]]:
    """A number alone is the size of "classes". A size without a rank means features for "data", and else labels."""
    given = check_option(option, value, int | Mapping[str, int | Sequence[int]] | None) or {}
    sizes = {}
    for key, entry in ({"classes": given} if isinstance(given, int) else given).items():
        pair = (entry, 2 if key == "data" else 1) if isinstance(entry, int) else entry
        if len(pair) != 2 or min(pair) < 0:
            raise OptionError(option, f'"{key}" has {entry}. Give its size and rank, as in (40, 2) or (50, 1).')
        sizes[key] = pair
    return sizes


def plain_tensor(key: str, shape: Sequence[int | None], dtype: str, num_labels: int | None = None) -> Tensor:
    """A key with axes of its own. Whole numbers without a feature axis are labels."""
    sparse = "int" in dtype and (bool(num_labels) or tuple(shape) in ((), (None,)))
    labels: dict[str, Any] = {"sparse": True, "dim": num_labels or None} if sparse else {}
    return Tensor(key, dtype=dtype, shape=shape, available_for_inference=key == "data", **labels)


def tensors_of(sizes: Mapping[str, tuple[int, int]]) -> dict[str, Tensor]:
    """The rank 1 means labels, and any other features."""
    return {
        key: plain_tensor(key, (None,), "int32", size) if rank == 1 else plain_tensor(key, (None, size), "float32")
        for key, (size, rank) in sizes.items()
    }


def apply_sizes(option: str, tensor: Tensor, sizes: Mapping[str, tuple[int, int]]) -> Tensor:
    """`sizes` may say how many labels there are. For features it can only agree."""
    if tensor.name not in sizes:
        return tensor
    size, rank = sizes[tensor.name]
    if rank != len(tensor.shape) or (rank > 1 and not tensor.sparse and size != tensor.shape[-1]):
        raise OptionError(
            option, f'"{tensor.name}" has {(size, rank)}, but the data is {tensor.describe()}. Correct it.'
        )
    return plain_tensor(tensor.name, tensor.shape, tensor.dtype, size) if tensor.sparse else tensor
