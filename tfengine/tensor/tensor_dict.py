"""TensorDict: tensors by name."""

from collections.abc import Iterator, Mapping
from typing import Any

from tfengine.errors import UserError
from tfengine.tensor.tensor import Tensor


class TensorDict(Mapping[str, Tensor]):
    """Maps names to tensors. Each may be given as a `Tensor` or as a dict of its arguments.

    `extra_added_keys` holds the keys that a network computes itself, which no dataset has to supply.
    """

    def __init__(self, data: Mapping[str, Tensor | Mapping[str, Any]] | None = None) -> None:
        self.data: dict[str, Tensor] = {}
        self.extra_added_keys: set[str] = set()
        self.update(data or {})

    def update(self, data: Mapping[str, Tensor | Mapping[str, Any]]) -> None:
        """Add or replace entries."""
        for key, value in data.items():
            self[key] = value

    def copy_template(self) -> "TensorDict":
        """Return a copy with no values."""
        return TensorDict({key: tensor.copy_template() for key, tensor in self.items()})

    def __setitem__(self, key: str, value: Tensor | Mapping[str, Any]) -> None:
        if not isinstance(value, Tensor | Mapping):
            raise UserError(f'key "{key}": expected a Tensor or a dict such as {{"dim": 40}}, found {value!r}.')
        try:
            self.data[key] = value if isinstance(value, Tensor) else Tensor(**{"name": key, **value})
        except UserError as error:
            raise UserError(f'key "{key}", {error}') from None

    def __getitem__(self, key: str) -> Tensor:
        return self.data[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.data)

    def __len__(self) -> int:
        return len(self.data)

    def __repr__(self) -> str:
        return f"TensorDict({self.data})"
