"""Split data in memory into columns, and match them with the columns that a model reads."""

import reprlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfengine.data.corpora.manifest.survey import ASIDE_NAMES, INPUT_NAMES, LABEL_NAMES, TEXT_NAMES
from tfengine.data.corpora.manifest.tables import find_columns, plain_name
from tfengine.data.corpora.memory.values import is_audio, is_decoded_audio, is_sequence, plain
from tfengine.errors import DataError

Values = Any
"""One column: a list, an array or a `HubColumn`."""
_USUAL_INPUTS = {*INPUT_NAMES, "x", "inputs", "inputids", "features"}
_USUAL_TARGETS = {*LABEL_NAMES, *TEXT_NAMES, "y", "targets"}
_ROWS_AT_ONCE = 256


class HubColumn:
    """One column of a Hugging Face dataset, which stays in the dataset's files. Audio is left encoded."""

    def __init__(self, dataset: Any, name: str) -> None:
        feature = dataset.features.get(name)
        self.class_names: list[str] = list(getattr(getattr(feature, "feature", feature), "names", ()))
        """The names of a `ClassLabel`, or of a list of them."""
        self._name, self._rows, self._is_encoded = name, dataset, False
        if dataset.format["type"] != "custom":  # a transform may need all columns
            self._is_encoded = type(feature).__name__ == "Audio"
            self._rows = dataset.select_columns([name]).with_format("arrow" if self._is_encoded else "numpy")

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        return self._read(index, index + 1)[0]

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            yield from self._read(start, start + _ROWS_AT_ONCE)

    def _read(self, start: int, end: int) -> Any:
        values = self._rows[start:end][self._name]
        return values.to_pylist() if self._is_encoded else values


def is_hub_dataset(value: Any) -> bool:
    return all(hasattr(value, name) for name in ("features", "select_columns", "__len__"))


def is_frame(value: Any) -> bool:
    return hasattr(value, "iloc") and hasattr(value, "columns")


def is_rows(value: Any) -> bool:
    """Return whether a value is a Hugging Face dataset, or a list of dicts by column."""
    is_list = isinstance(value, list | tuple) and len(value) > 0
    has_dicts = is_list and isinstance(value[0], Mapping) and isinstance(value[-1], Mapping)
    return is_hub_dataset(value) or (has_dicts and not is_decoded_audio(value[0]))


def is_in_memory(value: Any) -> bool:
    """Return whether the value of a key such as `train` is data itself, and no description of a dataset."""
    if isinstance(value, Mapping):
        return bool(value) and all(map(_is_column, value.values()))
    return _is_column(value) and (len(value) > 0 or hasattr(value, "ndim"))


def _is_column(value: Any) -> bool:
    return is_sequence(value) or is_hub_dataset(value) or type(value).__name__ == "Column"


def named_columns(data: Any) -> dict[str, Values] | None:
    """Return the columns of data that has names for them, or else None."""
    if is_hub_dataset(data):
        names = data[0] if data.format["type"] == "custom" and len(data) else data.column_names
        return {name: HubColumn(data, name) for name in names}
    if is_frame(data):
        return {str(name): data.iloc[:, at].tolist() for at, name in enumerate(data.columns)}
    if isinstance(data, Mapping):
        if splits := [name for name, part in data.items() if is_hub_dataset(part)]:
            raise DataError(f'has the splits {", ".join(splits)}. Give one of them, as in data["{splits[0]}"].')
        return {str(name): as_values(values) for name, values in data.items()}
    if is_rows(data):
        return {str(name): [row.get(name) for row in data] for name in data[0]}
    return None


def as_values(data: Any) -> Values:
    """Return a list, an array or a series as a column, with one value for each row."""
    if isinstance(data, str | bytes | Mapping) or not isinstance(data, Iterable) or hasattr(data, "toarray"):
        raise DataError(f"found {reprlib.repr(data)}. Give a list or a dense array, with an entry for each sequence.")
    if hasattr(data, "iloc"):
        return data.to_numpy() if is_frame(data) else data.tolist()  # type: ignore[attr-defined]
    return np.asarray(data) if hasattr(data, "__array__") else list(data)


def first_value(values: Values) -> Any:
    """Return the first value that is neither missing nor empty, or None."""
    filled = (value for value in map(plain, values) if value is not None)
    return next((value for value in filled if not is_sequence(value) or len(value)), None)


def numeric_names(data: Any) -> list[str] | None:
    """Return the names of a data frame's columns if they all hold numbers, and so are the features of a vector."""
    if is_frame(data) and all(dtype.kind in "biuf" for dtype in data.dtypes):
        return [str(name) for name in data.columns]
    return None


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The columns that a model reads."""

    columns: Mapping[str, str]
    """The name of the column of each data key."""
    input: str
    target: str | None
    feature_names: Sequence[str] | None = None
    """The columns of the data frame that the input's features came from, in their order."""

    def split(self, data: Any, optional: Collection[str] = ()) -> dict[str, Values]:
        """Return the values of each column, by its name here. Those of the `optional` keys may be missing.

        Other columns of the data follow, under their own names.
        """
        source, target = self.columns.get(self.input), self.columns.get(self.target or "")
        if isinstance(data, tuple) and len(data) == 2 and not is_rows(data):
            if target in (None, source):
                raise DataError("the network learns from its input alone, so it has no use for y. Give just X.")
            targets = as_values(data[1])
            is_column_vector = isinstance(targets, np.ndarray) and targets.shape[1:] == (1,)
            found = self.split_inputs(data[0], optional) | {str(target): targets[:, 0] if is_column_vector else targets}
        elif (named := named_columns(data)) is not None:
            found = self._match(named, optional)
        else:
            found = self.split_inputs(data, optional)
        self.check(found, optional)
        if not all(map(len, found.values())):
            raise DataError("has no rows. Give at least one sequence.")
        return found

    def check(self, found: Mapping[str, Values], optional: Collection[str]) -> None:
        """Raise a `DataError` if a column is missing, or has another number of rows than the others."""
        self._require(found, optional)
        if len({len(values) for values in found.values()}) > 1:
            sizes = ", ".join(f'"{name}" has {len(values)}' for name, values in found.items())
            raise DataError(f"its columns differ in their number of rows: {sizes}. Give one entry for each sequence.")

    def split_inputs(self, data: Any, optional: Collection[str] = ()) -> dict[str, Values]:
        """Like `split`, for the X of `(X, y)`, and without `check`."""
        source = self.columns.get(self.input, self.input)
        if self.feature_names and is_frame(data):
            positions = {str(name): at for at, name in enumerate(data.columns)}
            if lacking := [name for name in self.feature_names if name not in positions]:
                raise DataError(f'has no column "{lacking[0]}", which the model was trained with. Add it.')
            data = data.iloc[:, [positions[name] for name in self.feature_names]]
        if numeric_names(data) and not self.names_a_column_of(data):
            return {source: data.to_numpy(np.float32, na_value=np.nan)}
        named = named_columns(data)
        if named is None:
            return {source: as_values(data)}
        return self._match(named, {*optional, self.target or ""} - {self.input})

    def names_a_column_of(self, frame: Any) -> bool:
        """Return whether a data frame has a column for the input, so that its other columns are no features."""
        return not {self.input, self.columns.get(self.input)}.isdisjoint(frame.columns)

    def find_names(self, named: Mapping[str, Values], optional: Collection[str] = ()) -> dict[str, str]:
        """Return the data's name for each column: the same, that of its key or, for input and target, a guess."""
        rest, found = dict(named), dict[str, str]()
        for wanted in (self.columns.values(), self.columns.keys()):
            for column, name in zip(self.columns.values(), wanted, strict=True):
                if column not in found and (at := find_columns("the data", list(rest), [name])):
                    found[column] = list(rest)[at[name]]
                    del rest[found[column]]
        roles = [(self.input, _USUAL_INPUTS), (self.target or "", _USUAL_TARGETS)]
        for key, usual in [*roles, *((key, set()) for key, _ in roles if key not in optional)]:
            is_lacking = key in self.columns and self.columns[key] not in found
            if is_lacking and (guess := _guess(rest, usual, may_be_audio=key == self.input)):
                found[self.columns[key]] = guess
                del rest[guess]
        self._require(found, optional, named)
        return found

    def _match(self, named: Mapping[str, Values], optional: Collection[str]) -> dict[str, Values]:
        found = self.find_names(named, optional)
        others = {name: values for name, values in named.items() if name not in (*found, *found.values())}
        return {column: named[name] for column, name in found.items()} | others

    def _require(self, found: Collection[str], optional: Collection[str], names: Collection[str] = ()) -> None:
        for key, column in self.columns.items():
            if column in found or key in optional:
                continue
            if names:
                remedy = f"Give one of {', '.join(names)} that name." if len(names) > len(found) else "Add it."
                raise DataError(f'has no column "{column}". {remedy}')
            if key == self.target:
                raise DataError(f'has nothing for the target "{key}". Give a tuple (X, y).')
            raise DataError(f'has nothing for the key "{key}". Give a dict with the columns by name.')


def _guess(columns: Mapping[str, Values], usual: Collection[str], *, may_be_audio: bool) -> str | None:
    """Return the only column with audio, or else with one of the `usual` names. Without those, the only one left."""
    names = [name for name in columns if plain_name(name) not in ASIDE_NAMES]
    if usual:
        with_audio = [name for name in names if may_be_audio and is_audio(first_value(columns[name]))]
        decoded = [name for name in with_audio if is_decoded_audio(first_value(columns[name]))]
        names = decoded or with_audio or [name for name in names if plain_name(name) in usual]
    return names[0] if len(names) == 1 else None
