"""An input of a prediction, with the name that errors give it."""

import os
import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from tfengine.data.corpora.audio.recordings import Recording
from tfengine.errors import DataError


@dataclass(frozen=True)
class NamedInput:
    """`name` is a path, a text or the line of a file. `read` gives the input when its turn comes, or raises."""

    name: str
    read: Callable[[], Any]

    @classmethod
    def of(cls, item: Any, number: int) -> Self:
        """Name an input by its path or its text, or else by its `number`, from 0."""
        if isinstance(item, cls):
            return item
        given = item.path if isinstance(item, Recording) and item.content is None else item
        name = os.fspath(given) if isinstance(given, str | os.PathLike) else f"input {number + 1}"
        return cls(name if name.strip() == name and 0 < len(name) < 200 else reprlib.repr(name), lambda: item)

    def with_name(self, error: DataError) -> DataError:
        """Return the error with the input's name, unless it is about that file already."""
        is_named = os.path.splitext(self.name)[1] and self.name in str(error)
        return error if is_named else DataError(f"{self.name}: {error}")


def name_in_list(item: Any, number: int) -> str:
    """Return the name of the input with this `number`, from 0. A blank text is found by its position alone."""
    return NamedInput.of(None if isinstance(item, str) and not item.strip() else item, number).name
