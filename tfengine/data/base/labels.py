"""Map the ids of one list of label names to those of another."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tfengine.data.ragged import Array
from tfengine.errors import DataError

FINE_TUNE = "To fine-tune on other labels, use preload_from_files with ignore_params."
DUMMY_LABEL = "dummy-label"
# What RETURNN's writers store where they know no names.
_PLACEHOLDER = re.compile(rf"{DUMMY_LABEL}|.+-class-\d+|")


def are_named(names: Sequence[str]) -> bool:
    """Return whether the labels have real names, and not only placeholders."""
    return not all(map(_PLACEHOLDER.fullmatch, names))


def first_difference(names: Sequence[str], wanted: Sequence[str]) -> int | None:
    """Return the first id that the two lists name differently, or None. Ids beyond the shorter list do not count."""
    return next((index for index, pair in enumerate(zip(names, wanted, strict=False)) if pair[0] != pair[1]), None)


def check_vocabulary(place: str, vocabulary: Any, wanted: Sequence[str], owner: str) -> None:
    """Raise a `DataError` if the vocabulary numbers its labels differently from `wanted`.

    A vocabulary cannot be mapped to other ids: its options name ids, and it decodes the model's output.
    """
    index = first_difference(vocabulary.labels, wanted)
    if index is not None:
        file = f" {vocabulary.vocab_file}" if vocabulary.vocab_file else ""
        raise DataError(
            f'{place}: the vocabulary{file} has "{vocabulary.labels[index]}" as label {index}, but {owner} has '
            f'"{wanted[index]}". Use the vocabulary that the model is trained with. {FINE_TUNE}'
        )


@dataclass(frozen=True, eq=False)
class LabelMap:
    """Maps a dataset's label ids to the ids that the same labels have in the list of `owner`.

    A label that `owner` lacks is an error only once it occurs in the data. `place` names the dataset and key.
    """

    names: Sequence[str]
    table: Array
    """The new id for each of the dataset's ids, or -1 if `owner` lacks that label."""
    place: str
    owner: str

    @classmethod
    def between(cls, names: Sequence[str], wanted: Sequence[str], place: str, owner: str) -> Self | None:
        """Return the map from `names` to `wanted`, or None if the ids already agree or either list has no names."""
        if names == wanted or not (are_named(names) and are_named(wanted)) or first_difference(names, wanted) is None:
            return None
        ids: dict[str, int] = {}
        for index, name in enumerate(wanted):
            ids[name] = -1 if name in ids else index
        table = np.array([ids.get(name, -1) for name in names] + [-1] * (len(wanted) - len(names)))
        same_id = [index for index, pair in enumerate(zip(names, wanted, strict=False)) if pair[0] == pair[1]]
        table[same_id] = same_id
        return cls(names, table, place, owner)

    def apply(self, rows: Array) -> Array:
        """Return the label ids `rows` [frames], mapped. Ids that neither list names, such as a blank or -1, stay."""
        if not rows.size:
            return rows
        if rows.dtype.kind not in "iu":
            raise DataError(f"{self.place}: has other column names than {self.owner}. Write it with those labels.")
        is_named = (rows >= 0) & (rows < len(self.table))
        mapped = self.table[rows[is_named]]
        if (mapped < 0).any():
            index = int(rows[is_named][mapped.argmin()])
            label = f'"{self.names[index]}"' if index < len(self.names) else index
            raise DataError(
                f"{self.place}: has the label {label}, which is not one of the labels of {self.owner}. "
                "Write the data with those labels, or leave such sequences out."
            )
        result = rows.astype(np.promote_types(rows.dtype, np.min_scalar_type(len(self.table))))
        result[is_named] = mapped
        return result
