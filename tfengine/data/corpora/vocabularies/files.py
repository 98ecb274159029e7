"""Read the file formats of vocabularies. Each reader returns the id of every symbol."""

import ast
import re
import reprlib

from tfengine.data.io.file_content import is_pickle, parse_literal, read_pickle, read_text, split_lines
from tfengine.errors import DataError

_EXAMPLE = '{"a": 0, "b": 1}'
_DICT_BELOW_OTHER_TEXT = re.compile(r"""^\{\s*+["'][^"'\n]*+["'] *+: *+\d""", re.MULTILINE)


def read_vocabulary(path: str, *, has_spaces: bool = False, numbered: bool = False) -> dict[str, int]:
    """Read a pickled, Python or JSON dict, or else one symbol on each line, followed by its id if `numbered`.

    With `has_spaces`, a line of one space is a symbol.
    """
    if is_pickle(path):
        return _validate_ids(path, read_pickle(path, f"Save a dict such as {_EXAMPLE}."))
    text = read_text(path)
    # A list of symbols may begin with a brace too, but has no entry after it.
    opens_dict = re.match(r"\s*+(#.*+\s*+)*+\{", text) and re.search(r"""["'] *:|: *\d|\{\}""", text)
    if opens_dict or _DICT_BELOW_OTHER_TEXT.search(text):
        ids = _validate_ids(path, parse_literal(path, text, _EXAMPLE))
        _refuse_repeated_keys(path, text, ids)
        return ids
    lines = [line if has_spaces and len(line) == 1 else line.strip(" \t") for line in split_lines(path, text)]
    return _validate_ids(path, _numbered_lines(path, lines) if numbered else _listed_lines(path, lines))


def _listed_lines(path: str, lines: list[str]) -> dict[str, int]:
    """Return the ids of a file with one symbol on each line. The id is the line number, from 0."""
    ids: dict[str, int] = {}
    for index, symbol in enumerate(lines):
        if symbol and index > len(ids):
            raise DataError(
                f"{path}:{len(ids) + 1}: this line is empty, so the ids after it are unclear. "
                "Put an unused symbol on it if it has an id, as it has in a model from RETURNN. Otherwise remove it."
            )
        if symbol and ids.setdefault(symbol, index) != index:
            raise DataError(f'{path}:{index + 1}: "{symbol}" is also on line {ids[symbol] + 1}. Rename one of them.')
    return ids


def _refuse_repeated_keys(path: str, text: str, ids: dict[str, int]) -> None:
    """Raise a `DataError` if a dict lists a symbol with two ids. A parser would silently keep the last."""
    if len(re.findall(r"""["']\s*:\s*\d""", text)) <= len(ids):
        return
    entries = ast.parse(f"({text}\n)", mode="eval").body
    first_ids: dict[object, object] = {}
    for key, value in zip(getattr(entries, "keys", ()), getattr(entries, "values", ()), strict=True):
        symbol, index = getattr(key, "value", None), getattr(value, "value", None)
        if first_ids.setdefault(symbol, index) != index:
            raise DataError(f'{path}:{key.lineno}: "{symbol}" already has the id {first_ids[symbol]}. Rename one.')


def _numbered_lines(path: str, lines: list[str]) -> dict[str, int]:
    """Return the ids of a file with a symbol and its id on each line."""
    ids: dict[str, int] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        match = re.fullmatch(r"(\S+)\s+(\d{1,18})\s*", line)
        if not match:
            raise DataError(f'{path}:{number}: found {reprlib.repr(line)}. Write a symbol and its id, as in "cat 5".')
        if ids.setdefault(match[1], int(match[2])) != int(match[2]):
            raise DataError(f'{path}:{number}: "{match[1]}" already has the id {ids[match[1]]}. Remove one of them.')
    return ids


def _validate_ids(path: str, ids: object) -> dict[str, int]:
    """Return `ids` if it is a dict from strings to ids that run from 0 without gaps. Raises a `DataError` otherwise."""
    if not isinstance(ids, dict) or not ids:
        raise DataError(f"{path}: holds no symbols. Write one on each line, or a dict such as {_EXAMPLE}.")
    for symbol, index in ids.items():
        if not isinstance(symbol, str) or type(index) is not int:
            raise DataError(f"{path}: holds {reprlib.repr({symbol: index})}. Write entries as in {_EXAMPLE}.")
    used = set(ids.values())
    if unused := set(range(len(used))) - used:
        raise DataError(f"{path}: no symbol has the id {min(unused)}. Number them from 0 without gaps, each once.")
    return dict(ids)
