"""A Kaldi data folder: wav.scp or feats.scp, with text, segments and utt2spk where they exist."""

import functools
import os
import re
import subprocess
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfengine.data.corpora.audio.recordings import Recording
from tfengine.data.corpora.formats.base import Format, Probe, Records, find_file, read_lines, recipe_folders
from tfengine.data.corpora.manifest.cells import ArrayCell, AudioCell
from tfengine.data.corpora.manifest.tables import Row, TableOptions
from tfengine.data.ragged import Array
from tfengine.errors import DataError
from tfengine.extras import import_extra

_COLUMNS_OF_FILES = {
    "wav.scp": ["audio"],
    "segments": ["start", "end", "channel"],
    "feats.scp": ["features"],
    "text": ["text"],
    "utt2spk": ["speaker"],
}
# An archive, an offset, and ranges of rows and columns that include their ends: "mfcc.ark:17[0:99,0:12]".
_MATRIX = re.compile(r"(?P<file>.+?)(:(?P<offset>\d+))?(\[(?P<rows>\d+:\d+|:?)(,(?P<columns>\d+:\d+|:?))?\])?")


class _Entry(NamedTuple):
    """One line of a Kaldi table, without the key at its start."""

    path: str
    line: int
    value: str


@dataclass(frozen=True, eq=False)
class _CommandAudio(AudioCell):
    """The audio that a shell command writes. `name` is the command with its closing bar."""

    line: int
    is_allowed: bool

    def recording(self) -> Recording:
        if not self.is_allowed:
            raise DataError(
                f"{self.file}:{self.line} is a shell command, and data files are not executed. If you trust every "
                'command in this file, set "allow_commands" to True (--allow-commands).'
            )
        return Recording(f"the output of {self.file}:{self.line}", _run_command(self))


@functools.lru_cache(maxsize=2)  # the segments of a recording often follow each other
def _run_command(cell: _CommandAudio) -> bytes:
    done = subprocess.run(cell.name.removesuffix("|"), shell=True, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise DataError(
            f"the command in {cell.file}:{cell.line} ended with status {done.returncode} ({cause}). Correct it, or "
            "install its program."
        )
    return done.stdout


@dataclass(frozen=True, eq=False)
class _Matrix(ArrayCell):
    """A matrix in an archive. `name` is its entry in feats.scp, at `place`."""

    place: str

    def load(self) -> Array:
        entry = _MATRIX.fullmatch(self.name)
        if not entry or "|" in (self.name[0], self.name[-1]):
            raise DataError(f"{self.place} names no archive. Write the features with copy-feats, as FILE:OFFSET.")
        matio = import_extra("kaldiio.matio", "kaldi", "feats.scp")
        try:
            with open(self.file, "rb") as file:
                offset = file.seek(int(entry["offset"] or 0))
                is_binary = file.read(2) == b"\0B"
                file.seek(offset)
                # Not load_mat, which runs commands and unpickles what an archive holds.
                matrix = matio.read_matrix_or_vector(file) if is_binary else matio.read_ascii_mat(file)
        except OSError as error:
            raise DataError(f"{self.place}: {self.file} cannot be read ({error.strerror}). Check the path.") from None
        except Exception:  # a damaged archive raises errors of many kinds
            matrix = None
        if matrix is None or matrix.ndim != 2 or not matrix.size:
            raise DataError(
                f"{self.place}: there is no whole matrix at {self.name}. Write archive and feats.scp again."
            )
        return np.asarray(
            matrix[self._range(entry["rows"], len(matrix)), self._range(entry["columns"], matrix.shape[1])]
        )

    def _range(self, written: str | None, size: int) -> slice:
        if written in (None, "", ":"):
            return slice(None)
        first, last = map(int, str(written).split(":"))
        if first > last or first >= size:
            raise DataError(f"{self.place}: the range {written} lies outside the matrix, which has {size}. Correct it.")
        return slice(first, last + 1)


def _matches(probe: Probe) -> bool:
    return any(os.path.isfile(os.path.join(probe.path, name)) for name in ("wav.scp", "feats.scp"))


def _read_entries(path: str) -> dict[str, _Entry]:
    entries: dict[str, _Entry] = {}
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        key, *rest = line.split(maxsplit=1)
        if key in entries:
            raise DataError(f'{path}:{number}: "{key}" is also on line {entries[key].line}. Remove one of the lines.')
        entries[key] = _Entry(path, number, "".join(rest).strip())
    return entries


def _read(path: str, options: TableOptions) -> Records:
    if not _matches(Probe(path)):
        raise DataError(f"{path}: is no folder with a wav.scp or feats.scp. Name a Kaldi data folder.")
    files = {name: file for name in _COLUMNS_OF_FILES if os.path.exists(file := os.path.join(path, name))}
    tables = {name: _read_entries(file) for name, file in files.items()}
    folders = recipe_folders(path)
    recordings = {key: _audio(key, entry, folders, options) for key, entry in tables.get("wav.scp", {}).items()}
    listing = next(name for name in ("segments", "wav.scp", "feats.scp") if name in tables)
    rows = []
    for key, entry in tables[listing].items():
        cells: dict[str, Any] = {"id": key, "audio": recordings.get(key)}
        for name, column in (("text", "text"), ("utt2spk", "speaker")):
            if found := tables.get(name, {}).get(key):
                cells[column] = found.value
        if found := tables.get("feats.scp", {}).get(key):
            cells["features"] = _matrix(found, folders)
        try:
            if listing == "segments":
                cells |= _segment(entry.value, recordings if "wav.scp" in tables else None)
            rows.append(Row(entry.path, entry.line, cells))
        except DataError as error:
            rows.append(Row(entry.path, entry.line, cells, str(error)))
    for key, entry in tables.get("text", {}).items():
        if key not in tables[listing]:
            error_text = f'the utterance "{key}" is not in {files[listing]}. Add it there, or remove this line.'
            rows.append(Row(entry.path, entry.line, {"id": key}, error_text))
    names = ["id", *(column for name in files for column in _COLUMNS_OF_FILES[name])]
    if not any(row.cells.get("channel") for row in rows):
        names = [name for name in names if name != "channel"]
    usual_input = "audio" if "wav.scp" in files else "features"
    hint = ' "audio" comes from wav.scp, "features" from feats.scp, and "text" from the file text.'
    return Records(names, rows, list(files.values()), input=usual_input, target="text", hint=hint)


def _audio(key: str, entry: _Entry, folders: list[str], options: TableOptions) -> AudioCell | None:
    if entry.value.endswith("|"):
        return _CommandAudio(entry.value, entry.path, entry.line, options.allow_commands, recording_id=key)
    return AudioCell(entry.value, find_file(entry.value, folders), recording_id=key) if entry.value else None


def _matrix(entry: _Entry, folders: list[str]) -> _Matrix | None:
    parts = _MATRIX.fullmatch(entry.value)
    return _Matrix(entry.value, find_file(parts["file"], folders), f"{entry.path}:{entry.line}") if parts else None


def _segment(value: str, recordings: dict[str, AudioCell | None] | None) -> dict[str, Any]:
    """Return the cells for a line of the file "segments". `recordings` is None in a folder without wav.scp."""
    fields = value.split()
    if len(fields) not in (3, 4):
        raise DataError("this is no segment. Write the utterance, its recording, and its start and end in seconds.")
    recording, start, end, *channel = fields
    if recordings is not None and recording not in recordings:
        raise DataError(f'the recording "{recording}" is not in wav.scp. Add it there, or remove this line.')
    return {
        "audio": (recordings or {}).get(recording),
        "start": start,
        "end": None if re.fullmatch(r"-1(\.0*)?", end) else end,  # -1 is the end of the recording
        "channel": channel[0] if channel else None,
    }


FORMAT = Format("kaldi", _read, _matches, options=("allow_commands",))
