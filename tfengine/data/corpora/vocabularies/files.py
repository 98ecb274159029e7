"""The file formats of vocabularies. Each reader gives the id of every symbol."""

import logging
import re
import reprlib

from tfengine.data.file_content import is_pickle, parse_literal, read_pickle, read_text, split_lines
from tfengine.errors import DataError

logger = logging.getLogger("tfengine.data")
_EXAMPLE = '{"a": 0, "b": 1}'


def read_vocabulary(path: str, *, has_spaces: bool = False, numbered: bool = False) -> dict[str, int]:
    """A pickled, Python or JSON dict, or else one symbol on each line, followed by its id if `numbered`.

    With `has_spaces`, a line of one space is a symbol.
    """
    if is_pickle(path):
        return _checked(path, read_pickle(path, f"Save a dict such as {_EXAMPLE}."))
    text = read_text(path)
    # A list of symbols may begin with a brace too, but has no entry after it.
    if re.match(r"\s*+(#.*+\s*+)*+\{", text) and re.search(r"""["'] *:|: *\d|\{\}""", text):
        return _checked(path, parse_literal(path, text, _EXAMPLE))
    lines = [line if has_spaces and len(line) == 1 else line.strip(" \t") for line in split_lines(path, text)]
    return _checked(path, _numbered_lines(path, lines) if numbered else _listed_lines(path, lines))


def _listed_lines(path: str, lines: list[str]) -> dict[str, int]:
    first_lines: dict[str, int] = {}
    for number, symbol in enumerate(lines, 1):
        if symbol and first_lines.setdefault(symbol, number) != number:
            raise DataError(f'{path}:{number}: "{symbol}" is also on line {first_lines[symbol]}. Rename or remove one.')
    if first_lines and max(first_lines.values()) > len(first_lines):
        logger.warning(
            "%s:%d: this empty line gets no id. RETURNN gives it one: for a model from there, put a symbol on it.",
            path,
            lines.index("") + 1,
        )
    return {symbol: index for index, symbol in enumerate(first_lines)}


def _numbered_lines(path: str, lines: list[str]) -> dict[str, int]:
    ids: dict[str, int] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if not (match := re.fullmatch(r"(\S+)\s+(\d{1,18})\s*", line)):
            raise DataError(f'{path}:{number}: found {reprlib.repr(line)}. Write a symbol and its id, as in "cat 5".')
        if ids.setdefault(match[1], int(match[2])) != int(match[2]):
            raise DataError(f'{path}:{number}: "{match[1]}" already has the id {ids[match[1]]}. Remove one of them.')
    return ids


def _checked(path: str, ids: object) -> dict[str, int]:
    if not isinstance(ids, dict) or not ids:
        raise DataError(f"{path}: holds no symbols. Write one on each line, or a dict such as {_EXAMPLE}.")
    for symbol, index in ids.items():
        if not isinstance(symbol, str) or type(index) is not int:
            raise DataError(f"{path}: holds {reprlib.repr({symbol: index})}. Write entries as in {_EXAMPLE}.")
    used = set(ids.values())
    if unused := set(range(len(used))) - used:
        raise DataError(f"{path}: no symbol has the id {min(unused)}. Number them from 0 without gaps, each once.")
    return dict(ids)
