"""Parquet files, as Hugging Face's datasets are published. Audio bytes stay in the file until they are needed."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from tfengine.data.corpora.audio.recordings import Recording
from tfengine.data.corpora.formats.base import Format, Probe, Records, as_token, find_file
from tfengine.data.corpora.manifest.cells import AudioCell
from tfengine.data.corpora.manifest.parts import PartOptions
from tfengine.data.corpora.manifest.tables import Row, TableOptions
from tfengine.data.io.file_stamp import FileStamp
from tfengine.data.io.shards import files_in, find_shards
from tfengine.errors import DataError, UserError
from tfengine.extras import import_extra

ENDING = ".parquet"
_TOLERANCE_SECONDS = 0.1
_CACHE_BYTES = 1 << 30
_cache: dict[tuple[FileStamp, str, int], Any] = {}
"""The row groups of audio that were read last, oldest first. Parquet cannot read less than a group."""
_cache_lock = threading.Lock()


@contextmanager
def _open(path: str) -> Iterator[Any]:
    """Open a Parquet file, and turn pyarrow's errors into a `DataError`."""
    arrow = import_extra("pyarrow", "parquet", "a Parquet file")
    parquet = import_extra("pyarrow.parquet", "parquet", "a Parquet file")
    try:
        with open(path, "rb") as file:  # given a string, pyarrow would also follow a URL
            yield parquet.ParquetFile(file)
    except (OSError, arrow.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise DataError(f"{path}: cannot be read as Parquet ({cause}). Check the path, or copy it again.") from None


def _row_group(path: str, column: str, group: int) -> Any:
    with _cache_lock:
        key = (FileStamp.if_readable(path) or FileStamp(path, 0, 0), column, group)
        values = _cache.pop(key, None)
        if values is None:
            with _open(path) as file:
                values = file.read_row_group(group, [column], use_threads=False).column(0)
            while _cache and values.nbytes + sum(other.nbytes for other in _cache.values()) > _CACHE_BYTES:
                del _cache[next(iter(_cache))]
        _cache[key] = values
        return values


@dataclass(frozen=True, eq=False)
class _EmbeddedAudio(AudioCell):
    """The audio in row `index` of a row group: bytes, or a struct with "bytes" or else a "path"."""

    column: str
    group: int
    index: int

    def recording(self) -> Recording:
        value = _row_group(self.file, self.column, self.group)[self.index].as_py()
        fields = value if isinstance(value, dict) else {"bytes": value}
        if fields["bytes"]:
            return Recording(f"{self.name} in {self.file}", fields["bytes"])
        if fields.get("path"):
            return Recording(find_file(fields["path"], [os.path.dirname(self.file), ""]))
        raise DataError("has no audio. Fill it in.")


def _matches(probe: Probe) -> bool:
    return probe.has_ending(ENDING) or (os.path.isdir(probe.path) and bool(files_in(probe.path, [ENDING])))


def _read(path: str, options: TableOptions) -> Records:
    files, rows, names, audio_names = find_shards(path, [ENDING]), [], dict[str, None](), []
    for file in files:
        columns, audio = _read_columns(file)
        names |= dict.fromkeys(columns)
        audio_names += audio
        for number, values in enumerate(zip(*columns.values(), strict=True), 1):
            rows.append(Row(file, number, dict(zip(columns, values, strict=True))))
    audio_name = audio_names[0] if len(set(audio_names)) == 1 else None
    renamed = {name: f"original_{name}" for name in _times_before_cutting(rows, audio_name)} if audio_name else {}
    if "id" in names and len({str(row.cells.get("id")) for row in rows}) < len(rows):
        # It names something other than the sequence, such as the sentence that several speakers read.
        renamed["id"] = "shared_id"
    for old, new in renamed.items():
        for row in rows:
            row.cells[new] = row.cells.pop(old, None)
    return Records([renamed.get(name, name) for name in names], rows, files, input=audio_name)


def _times_before_cutting(rows: list[Row], audio_name: str) -> list[str]:
    """Return the columns with times, if those say where in a longer recording the audio was cut out."""
    parts = PartOptions()
    with suppress(UserError):  # a dataset reports bad times and bad audio, and `score` needs neither
        for row in rows:
            start, duration, _ = parts.part_of(row)
            if start > 2 * _TOLERANCE_SECONDS and duration and audio_name in row.cells:
                header = row.cells[audio_name].recording().header()
                if abs(header.num_samples / header.rate - duration) > _TOLERANCE_SECONDS:
                    break
                options = parts.implicit_part_columns(row.cells)
                return [name for name, option in options.items() if option != "channel"]
    return []


def _read_columns(path: str) -> tuple[dict[str, list[Any]], list[str]]:
    """Return the cells of each column, and the names of those with audio. A struct gives a column for each field."""
    with _open(path) as file:
        schema = file.schema_arrow
        audio = [field.name for field in schema if _holds_bytes(field.type)]
        table = file.read([name for name in schema.names if name not in audio], use_threads=False).flatten()
        columns = {name: _audio_cells(path, file, name) for name in audio}
        for name, values in table.to_pydict().items():
            class_names = _class_names(schema, name)
            columns[name] = [_cell(value, class_names) for value in values]
    return columns, audio


def _holds_bytes(column_type: Any) -> bool:
    types = import_extra("pyarrow.types", "parquet", "a Parquet file")
    if types.is_struct(column_type):
        return column_type.get_field_index("bytes") >= 0
    return types.is_binary(column_type) or types.is_large_binary(column_type)


def _audio_cells(path: str, file: Any, column: str) -> list[Any]:
    """Return a cell for each row, named by its file and number, since the stored paths may be empty or repeat."""
    sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    places = [(group, index) for group, size in enumerate(sizes) for index in range(size)]
    name = os.path.basename(path)
    return [_EmbeddedAudio(f"{name}:{number}", path, column, *place) for number, place in enumerate(places, 1)]


def _class_names(schema: Any, column: str) -> dict[int, str] | None:
    """Return the names that the library datasets has stored for a column's class numbers, if any."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        for name in [column] if column in feature else column.split("."):
            feature = feature.get(name) or feature["feature"][name]
        return dict(enumerate(feature.get("feature", feature)["names"]))
    return None


def _cell(value: Any, class_names: dict[int, str] | None) -> Any:
    """Return a value with names for its classes, and with each string of a list as one token.

    A class without a name, such as the -1 of a test set without labels, is a missing value.
    """
    if not isinstance(value, list):
        return class_names.get(value) if class_names else value
    items = [class_names.get(item) for item in value] if class_names else value
    return [as_token(item) if isinstance(item, str) else item for item in items]


FORMAT = Format("parquet", _read, _matches)
