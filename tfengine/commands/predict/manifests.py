"""Take inputs, and transcripts to align, from the rows of a manifest in any format."""

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from tfengine.commands.predict.inputs import Input, InputKind, given_keys, kind_of
from tfengine.data.corpora.manifest.cells import ArrayCell, AudioCell
from tfengine.data.corpora.manifest.columns import AudioColumn, ColumnOptions, cell_text
from tfengine.data.corpora.manifest.parts import PartOptions
from tfengine.data.corpora.manifest.survey import (
    ASIDE_NAMES,
    INPUT_NAMES,
    TEXT_NAMES,
    Survey,
    SurveyedColumn,
    by_name,
    survey,
)
from tfengine.data.corpora.manifest.tables import Row, TableOptions, plain_name, resolve_path
from tfengine.errors import DataError, UserError
from tfengine.inference.inference_model import InferenceModel
from tfengine.inference.named_inputs import NamedInput

_CONTENTS = {"audio": ("audio", "arrays"), "text": ("text", "numbers", "arrays"), "arrays": ("arrays", "numbers")}
_ID_NAMES = ("seqtag", "id")


class ManifestReader:
    """Reads the rows of manifests for one model. With `with_transcripts`, each input is a recording and its text."""

    def __init__(
        self, trained: InferenceModel, column: str | None, text_column: str | None, *, with_transcripts: bool
    ) -> None:
        self._trained, self._keys, self._with_transcripts = trained, given_keys(trained), with_transcripts
        self._column, self._text_column = column, text_column
        if column and len(self._keys) > 1:
            raise UserError(f"--column: the network reads several keys. Name the columns {', '.join(self._keys)}.")

    def read(self, path: str, options: TableOptions) -> list[Input]:
        raw = self._trained.inputs.raw
        named = [self._column, self._text_column, *(raw[key].column for key in self._keys if key in raw)]
        table = survey(path, options, [name for name in named if name], "--column", keeps_bad_rows=True)
        columns = {key: self._input_column(table, key) for key in self._keys}
        readers = {key: self._cell_reader(key, column) for key, column in columns.items()}
        key = self._trained.inputs.audio_key(self._keys) or self._keys[0]
        main, parts = columns[key], (raw[key].parts if key in raw else None) or PartOptions()
        transcripts = self._transcript_column(table) if self._with_transcripts else None
        ids = by_name([column for column in table.columns.values() if column not in columns.values()], _ID_NAMES)

        def read_row(row: Row) -> Any:
            if row.error:
                raise DataError(row.error)
            values = {key: read(row) for key, read in readers.items()}
            item = values if len(values) > 1 else values[key]
            return (item, cell_text(row.cells.get(transcripts.name))) if transcripts else item

        inputs = []
        for row, cell, text in zip(table.rows, main.cells, main.texts, strict=True):
            about: dict[str, Any] = {"shown": text, "is_line": len(columns) == 1}
            if cell is None:
                about = {"shown": f"{row.path}:{row.line}", "is_line": main.kind == "text"}
            elif main.kind in ("audio", "arrays") and not isinstance(cell, list):
                about = {"shown": str(cell) + parts.suffix(row), "file": _file_of(row, cell)}
                with suppress(DataError):  # reported when the row is read
                    about["channel"] = parts.part_of(row).channel
            item = NamedInput(f"{row.path}:{row.line}", functools.partial(read_row, row))
            tag = row.cells.get(ids.name) if ids else None
            inputs.append(Input(item=item, tag=None if tag is None else str(tag), **about))
        return inputs

    def _input_column(self, table: Survey, key: str) -> SurveyedColumn:
        if self._column:
            return table.named(self._column, "--column")
        raw, kind = self._trained.inputs.raw.get(key), kind_of(self._trained, key)
        own = [raw.column if raw else None, key]
        if len(self._keys) > 1:
            found = by_name(list(table.columns.values()), [plain_name(name) for name in own if name])
            return found or table.named(own[0] or key, f'the key "{key}"')
        return _choose(table, kind, [*own, table.usual_input, *INPUT_NAMES], "the input", "--column")

    def _transcript_column(self, table: Survey) -> SurveyedColumn:
        if self._text_column:
            return table.named(self._text_column, "--text-column")
        raw = self._trained.inputs.raw.get(self._trained.head.target)
        names = [raw.column if raw else None, table.usual_target, *TEXT_NAMES]
        return _choose(table, "text", names, "the transcript", "--text-column")

    def _cell_reader(self, key: str, column: SurveyedColumn) -> Callable[[Row], Any]:
        raw = self._trained.inputs.raw.get(key)
        if raw and raw.features and column.kind != "arrays":
            parts = (raw.parts or PartOptions()).part_options()
            return AudioColumn(ColumnOptions(column=column.name, audio={}, **parts), augment=False).recording
        keeps_lines = bool(raw and raw.vocabulary and raw.vocabulary.keeps_lines)

        def read(row: Row) -> Any:
            cell = row.cells.get(column.name)
            if isinstance(cell, ArrayCell):
                return cell.load()
            if isinstance(cell, str) and column.kind == "arrays":
                return _file_of(row, cell)
            is_numbers = isinstance(cell, list) and key not in self._trained.inputs.vocabularies
            return cell if is_numbers or (keeps_lines and isinstance(cell, str)) else cell_text(cell)

        return read


def _choose(table: Survey, kind: InputKind, names: Sequence[str | None], role: str, flag: str) -> SurveyedColumn:
    """Return the column of this kind that has the earliest of `names`, or else the only one."""
    fitting = [column for column in table.columns.values() if column.kind in _CONTENTS[kind] and any(column.cells)]
    others = [column for column in fitting if not by_name([column], ASIDE_NAMES)]
    if found := by_name(fitting, [plain_name(name) for name in names if name]):
        return found
    if len(others) == 1:
        return others[0]
    listed = ", ".join(f'"{name}"' for name in table.columns)
    raise DataError(f"{table.path}: cannot tell which of {listed} is {role}. Name it with {flag}.")


def _file_of(row: Row, cell: Any) -> str:
    """Return the path of a cell's file or, if the corpus has ids for them or stores it in another way, its name."""
    if isinstance(cell, AudioCell):
        return cell.recording_id or (os.path.abspath(cell.file) if type(cell) is AudioCell else cell.name)
    return os.path.abspath(resolve_path(row, cell))
