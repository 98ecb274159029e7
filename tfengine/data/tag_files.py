"""Read the files that list tags or their lengths. They are parsed, never executed."""

import ast
import codecs
import gzip
import io
import json
import math
import pickle
import re
import reprlib
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import numpy as np

from tfengine.data.ragged import Array
from tfengine.errors import DataError

_USE_TEXT = "Write one tag on each line of a text file."
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_bytes(path: str) -> bytes:
    """A file's content, unpacked if it is gzipped."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise DataError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    try:
        return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path}: the gzip data is damaged ({error}). Copy or write the file again.") from None


def read_text(path: str) -> str:
    """UTF-8 text, or UTF-16 or UTF-32 with a byte-order mark. Every line break becomes a line feed."""
    content = read_bytes(path)
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), "utf-8")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}:{line}: this is not {encoding.upper()} text. Save the file as UTF-8.") from None
    if "\0" in text:
        raise DataError(f"{path}: holds zero bytes, so it is binary or unmarked UTF-16. Save it as UTF-8 text.")
    # Files that were joined have a mark at each seam, and DOS tools end a file with Ctrl-Z.
    return re.sub("\r+\n|\r", "\n", text.replace("\ufeff", "").rstrip("\x1a"))


def read_tag_list(path: str) -> list[str]:
    """One tag on each line, without the spaces around it; or a pickled list of strings."""
    if path.removesuffix(".gz").endswith(".pkl"):
        return _checked_tags(path, _unpickle(path))
    return [tag for line in read_text(path).split("\n") if (tag := line.strip())]


def read_tag_lists(paths: str | Mapping[str, str], names: Sequence[str]) -> dict[str, list[str]]:
    """A list for each name, all of one length: from one list, from a pickled dict of lists, or from a file each."""
    found: Mapping[str, object]
    if not isinstance(paths, str):
        found = {name: read_tag_list(path) for name, path in paths.items()}
    else:
        content = _unpickle(paths) if paths.removesuffix(".gz").endswith(".pkl") else read_tag_list(paths)
        found = content if isinstance(content, dict) else dict.fromkeys(names, content)
    if missing := [name for name in names if name not in found]:
        raise DataError(f'{paths}: has no list for the dataset "{missing[0]}". Give one for each.')
    lists = {name: _checked_tags(str(paths), found[name]) for name in names}
    if len({len(tags) for tags in lists.values()}) > 1:
        counts = ", ".join(f'{len(tags)} tags for "{name}"' for name, tags in lists.items())
        raise DataError(f"{paths}: has {counts}. List the same sequences for each, in the same order.")
    return lists


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def _unpickle(path: str) -> object:
    content = io.BytesIO(read_bytes(path))
    try:
        return _PlainUnpickler(content).load()
    except Exception as error:  # a damaged pickle raises errors of many kinds
        raise DataError(f"{path}: is no pickled list of strings ({error}). {_USE_TEXT}") from None


def _checked_tags(path: str, tags: object) -> list[str]:
    if not isinstance(tags, list | tuple | set) or not all(isinstance(tag, str) for tag in tags):
        raise DataError(f"{path}: holds {reprlib.repr(tags)}, not a list of strings. {_USE_TEXT}")
    return [tag.strip() for tag in tags]


def read_lengths(path: str, tags: Sequence[str], key: str | None = None) -> Array:
    """The lengths that a Python or JSON dict gives to `tags`: as numbers or, with `key`, in dicts by key."""
    lengths = parse_literal(path, read_text(path))
    if not isinstance(lengths, dict):
        raise DataError(f'{path}: holds {reprlib.repr(lengths)}. Write a dict such as {{"tag": 12}}.')
    if key:
        lengths = {tag: entry.get(key, entry) if isinstance(entry, dict) else entry for tag, entry in lengths.items()}
    for tag in tags:
        if tag not in lengths:
            raise DataError(f'{path}: has no length for the sequence "{tag}". List every sequence of the dataset.')
        if type(lengths[tag]) not in (int, float) or not 0 <= lengths[tag] < math.inf:
            raise DataError(f'{path}: the length of "{tag}" is {reprlib.repr(lengths[tag])}. Write a plain number.')
    return np.array([lengths[tag] for tag in tags])


def parse_literal(path: str, text: str, example: str = 'a dict such as {"tag": 12}') -> object:
    if not text.strip():
        raise DataError(f"{path}: is empty. Write the file again.")
    try:
        return json.loads(text)  # where it applies, it needs far less time and memory
    except (ValueError, RecursionError):
        pass
    try:
        return ast.literal_eval(f"({text}\n)")  # the brackets allow any indentation
    except (SyntaxError, ValueError, TypeError, RecursionError) as error:
        place = f"{path}:{error.lineno}" if isinstance(error, SyntaxError) else path
        raise DataError(
            f"{place}: expected only {example}, with straight quotes, plain numbers and no code. "
            "Comments must begin with #."
        ) from None
