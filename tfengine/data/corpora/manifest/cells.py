"""Cells that stand for a recording or an array, where a format stores one otherwise than as a file beside the table."""

import abc
from dataclasses import dataclass, field

from tfengine.data.corpora.audio.recordings import Recording
from tfengine.data.ragged import Array


@dataclass(frozen=True, eq=False)
class StoredCell:
    """`name` is how the corpus refers to the content, and gives tags and splits. `file` is watched for changes."""

    name: str
    file: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class AudioCell(StoredCell):
    """A recording. Unless a subclass says otherwise, it is the whole of `file`."""

    recording_id: str | None = field(default=None, kw_only=True)
    """Its id in the corpus, if that has such ids besides those of its rows."""

    def recording(self) -> Recording:
        return Recording(self.file)


class ArrayCell(StoredCell, abc.ABC):
    """An array of numbers within `file`."""

    @abc.abstractmethod
    def load(self) -> Array:
        """Return the array, with time on the first axis."""
