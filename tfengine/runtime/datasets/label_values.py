"""Find the Python values that a dataset's labels were given as, so that predictions can have their type."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tfengine.data import Dataset
from tfengine.data.corpora.manifest.dataset import ManifestDataset
from tfengine.data.corpora.memory.column_options import label_name
from tfengine.data.corpora.memory.table import Tokens


def label_values(dataset: Dataset, key: str, names: Sequence[str]) -> list[Any] | None:
    """Return the value of each label, or None if the data has the key as text.

    Classes may be numbers or bools in any table that has such types. Lists count only in data in memory.
    """
    if not isinstance(dataset, ManifestDataset) or key not in dataset.vocabularies:
        return None
    vocabulary, cells = dataset.vocabularies[key], dataset.cells_of(key)
    if not vocabulary.shape and all(isinstance(cell, int | float) for cell in cells):
        by_name = {label_name(cell): cell for cell in set(cells)}
    elif cells and all(isinstance(cell, Tokens) for cell in cells):
        pairs = {pair for cell in cells for pair in zip(cell, cell.given, strict=True)}
        by_name = {label_name(token): given for token, given in sorted(pairs, key=str)}
        longest = max(cells, key=len)
        if list(vocabulary.split(label_name(longest))) != list(map(label_name, longest)):
            return None  # the vocabulary has units of its own, such as subwords
    else:
        return None
    are_ints = all(type(value) is int for value in by_name.values())
    return [by_name.get(name, _as_int(name) if are_ints else name) for name in names]


def _as_int(name: str) -> int | str:
    """Return the number of a class that the data lacks. A special label, such as the end label, keeps its name."""
    with suppress(ValueError):
        return int(name)
    return name
