"""What a format's reader provides, and the functions that several readers share."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfengine.data.corpora.manifest.tables import Row, TableOptions
from tfengine.data.io.file_content import read_text, split_lines
from tfengine.data.io.shards import TABLE_ENDINGS

_SAMPLE_CHARACTERS = 200_000


@dataclass(frozen=True)
class Records:
    """A corpus as rows, with a cell for each of the columns `names`. A row that lacks a value has None or no cell."""

    names: Sequence[str]
    rows: list[Row]
    files: Sequence[str]
    """The files that the rows were read from."""
    input: str | None = None
    """The column that a model usually reads."""
    target: str | None = None
    """The column that a model usually predicts."""
    hint: str = ""
    """Advice for a user who asks for a column that is not there."""


class Probe:
    """A path whose format is to be detected. The file is read at most once, and a pipe not at all."""

    def __init__(self, path: str) -> None:
        self.path = path

    def has_ending(self, *endings: str) -> bool:
        """Return whether the path has one of the endings, with or without ".gz" after it."""
        return self.path.lower().removesuffix(".gz").endswith(endings)

    @property
    def has_table_ending(self) -> bool:
        return self.has_ending(*TABLE_ENDINGS)

    @functools.cached_property
    def start(self) -> str:
        """The beginning of the file's text, without leading white space."""
        return read_text(self.path)[:_SAMPLE_CHARACTERS].lstrip() if os.path.isfile(self.path) else ""

    @property
    def first_line(self) -> str:
        return self.start.partition("\n")[0]


@dataclass(frozen=True)
class Format:
    """A way in which corpora are published. `name` is its value of the option "format"."""

    name: str
    read: Callable[[str, TableOptions], Records]
    matches: Callable[[Probe], bool] | None = None
    """Whether a path certainly has this format."""
    resembles: Callable[[Probe], bool] | None = None
    """Whether it probably has. Only commands ask that, and `init` writes the answer into the config."""
    options: Sequence[str] = ()
    """The fields of `TableOptions` that apply."""


def read_lines(path: str) -> list[str]:
    return split_lines(path, read_text(path))


def as_token(text: str) -> str:
    """Replace the white space within a token, as in "10 000", so that it stays one word of its sentence."""
    return "_".join(text.split()) or "_"


def find_file(written: str, folders: Sequence[str]) -> str:
    """Return the path `written` within the first of `folders` that has the file, or else within the first folder."""
    path = os.path.expanduser(written.replace("\\", "/"))
    candidates = (os.path.join(folder, path) for folder in folders)
    return next(filter(os.path.isfile, candidates), os.path.join(folders[0], path))


def recipe_folders(folder: str) -> list[str]:
    """Return where a recipe's relative paths may start: in the working directory, in `folder`, or above that."""
    return ["", folder, *map(str, Path(folder).absolute().parents)]


def has_json_key(text: str, key: str) -> bool:
    return bool(re.search(rf'"{key}"\s*:', text))
