"""The rows of data in memory, which a manifest takes in place of a file."""

import os
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfengine.data.corpora.audio.recordings import Recording
from tfengine.data.corpora.formats import select_columns
from tfengine.data.corpora.formats.base import Records, as_token
from tfengine.data.corpora.manifest.cells import ArrayCell, AudioCell
from tfengine.data.corpora.manifest.columns import ColumnOptions
from tfengine.data.corpora.manifest.parts import USUAL_PART_COLUMNS
from tfengine.data.corpora.manifest.tables import Row, Table, plain_name
from tfengine.data.corpora.memory.sources import HubColumn, Values, first_value, named_columns
from tfengine.data.corpora.memory.values import (
    is_decoded_audio,
    is_sequence,
    plain,
    to_array,
    to_recording,
    with_feature_axis,
)
from tfengine.data.ragged import Array
from tfengine.errors import DataError

_TAG = "seq_tag"
_SAMPLED_ROWS = 1000


class MemoryTable(str):
    """The `path` of a manifest whose rows are in memory.

    Its text names the data and has its checksum. Messages thus show it, and a resumed training compares it, as a path.
    """

    records: Records
    inferred: Any = None
    """The `StoredInputs`, if the config has no columns for this table."""

    def read(self, needed: Collection[str], optional: Collection[str]) -> Table:
        return select_columns(self, self.records, needed, optional)


class Tokens(list[Any]):
    """A cell with a list of labels, each of which is one word. `given` has them as the data gave them."""

    def __init__(self, given: Sequence[Any]) -> None:
        super().__init__(as_token(item) if isinstance(item, str) else item for item in given)
        self.given = given


@dataclass(frozen=True, eq=False)
class _Numbers(ArrayCell):
    values: Values
    index: int
    shape: tuple[int | None, ...]

    def load(self) -> Array:
        return with_feature_axis(to_array(self.values[self.index]), self.shape)


@dataclass(frozen=True, eq=False)
class _Audio(AudioCell):
    values: Values
    index: int
    folder: str

    def recording(self) -> Recording:
        value = self.values[self.index]
        if not is_decoded_audio(value):
            raise DataError("is no recording. Give its path, or (samples, sample_rate).")
        return to_recording(value, self.folder)


def make_table(name: str, data: Mapping[str, Values], keys: Iterable[ColumnOptions], folder: str) -> MemoryTable:
    """Return the table with those columns of `data` that the `keys` read. Relative paths in it start in `folder`."""
    readers = {options.column: options for options in keys}
    cells = {column: _cells(data[column], options, folder) for column, options in readers.items() if column in data}
    # The times beside decoded audio say where it was cut from.
    recordings = [options for options in readers.values() if options.audio is not None and options.column in data]
    has_paths = any(isinstance(first_value(data[options.column]), str) for options in recordings)
    others = [_TAG, *(USUAL_PART_COLUMNS if has_paths else ())]
    others += [column for options in recordings for column in options.named_part_columns()]
    for column in data:
        if column not in cells and plain_name(column) in map(plain_name, others):
            cells[column] = list(map(plain, data[column]))
    count, checksum = len(next(iter(data.values()))), columns_checksum({column: data[column] for column in cells})
    if _TAG not in data:
        cells[_TAG] = [f"seq-{index}" for index in range(count)]
    table, place = MemoryTable(f"<{name}: {count} rows in memory #{checksum}>"), f"<{name}>"
    rows = enumerate(zip(*cells.values(), strict=True), 1)
    table.records = Records(list(cells), [Row(place, at, dict(zip(cells, row, strict=True))) for at, row in rows], ())
    return table


def _cells(values: Values, options: ColumnOptions, folder: str) -> list[Any]:
    """Return the cells of a column as its reader needs them. Arrays and audio are not copied."""
    if options.vocab is not None or options.dtype == "string":
        return label_cells(values)
    cells: list[Any] = []
    shape = tuple(options.shape or ())
    for index, value in enumerate(map(plain, values)):
        if isinstance(value, str) and (options.audio is not None or value.lower().endswith(".npy")):
            cells.append(os.path.join(folder, os.path.expanduser(value)))
        elif value is None or isinstance(value, str):
            cells.append(value)
        elif options.audio is not None:
            cells.append(_Audio(f"row {index}", "", values, index, folder))
        else:
            cells.append(_Numbers(f"row {index}", "", values, index, shape))
    return cells


def label_cells(values: Values) -> list[Any]:
    """Return each text or label as a Python value, and each list of labels as `Tokens`."""
    names = dict(enumerate(values.class_names)) if isinstance(values, HubColumn) else {}

    def label(value: Any) -> Any:
        value = plain(value)
        if isinstance(value, float) and value.is_integer():  # so that 1.0 and 1 are the same class
            value = int(value)
        return names.get(value) if names else value

    return [Tokens([label(item) for item in value]) if is_sequence(value) else label(value) for value in values]


def columns_checksum(columns: Mapping[str, Values]) -> str:
    """Return a checksum of all values. It is the same in every process, and for a list as for an array."""
    crc = 0
    for name, values in sorted(columns.items()):
        crc = _add_to_checksum([name, *getattr(values, "class_names", ())], crc)
        for value in values:
            crc = _add_to_checksum(value, crc)
    return f"{crc:08x}"


def hub_checksum(dataset: Any) -> str:
    """Return a checksum of a Hugging Face dataset's size, and of evenly spread rows."""
    sample = dataset.select(range(0, len(dataset), len(dataset) // _SAMPLED_ROWS + 1), keep_in_memory=True)
    return columns_checksum({**(named_columns(sample.with_format(None)) or {}), "": [len(dataset)]})


def _add_to_checksum(value: Any, crc: int) -> int:
    value = plain(value)
    if isinstance(value, bytes):
        return zlib.crc32(value, crc)
    if hasattr(value, "get_all_samples"):
        return _add_to_checksum(to_recording(value, "").content, crc)
    if isinstance(value, Mapping):
        return _add_to_checksum(list(value.values()), crc)
    if not is_sequence(value):
        return zlib.crc32(repr(value).encode(errors="replace") + b"\0", crc)
    try:
        array = to_array(value)
    except DataError:
        for item in value:
            crc = _add_to_checksum(item, crc)
        return zlib.crc32(b"]", crc)
    with np.errstate(over="ignore"):
        content = np.ascontiguousarray(array, "<f4" if array.dtype.kind == "f" else "<i8")
    return zlib.crc32(content.tobytes(), zlib.crc32(repr(array.shape).encode(), crc))
