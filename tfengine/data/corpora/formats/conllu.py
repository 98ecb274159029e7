"""CoNLL-U, the format of Universal Dependencies. A row is a sentence, and a cell has one value for each word."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tfengine.data.corpora.formats.base import Format, Probe, Records, as_token, read_lines
from tfengine.data.corpora.manifest.tables import Row, TableOptions
from tfengine.errors import DataError
from tfengine.extras import import_extra

_COLUMNS = ("form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_MAY_BE_BLANK = ("feats", "misc")
_DECLARED_COLUMNS = re.compile(r"#\s*global\.columns\s*=\s*id\s+(.+)", re.IGNORECASE)  # CoNLL-U Plus


def _matches(probe: Probe) -> bool:
    if probe.has_ending(".conllu") or _DECLARED_COLUMNS.match(probe.first_line):
        return True
    if probe.has_table_ending:
        return False
    first = next((line for line in probe.start.split("\n") if not line.startswith("#")), "")
    return bool(re.fullmatch(r"1(-\d+)?(\t[^\t]+){5}\t(\d+|_)(\t[^\t]+){3}", first))


def _read(path: str, options: TableOptions) -> Records:
    parser = import_extra("conllu.parser", "conllu", "a CoNLL-U file")
    stripped = [line.strip() for line in read_lines(path)]
    declared = _DECLARED_COLUMNS.match(next(filter(None, stripped), ""))
    columns = declared[1].lower().split() if declared else list(_COLUMNS)
    lines = enumerate(stripped, 1)
    blocks = (block for has_text, block in itertools.groupby(lines, lambda item: bool(item[1])) if has_text)
    rows = [row for block in blocks if (row := _sentence(path, block, columns, parser))]
    whole = [row for row in rows if not row.error]
    # A column of underscores alone is not annotated. A model would learn it with an accuracy of 100 %.
    names = [name for name in columns if name in _MAY_BE_BLANK or any(row.cells[name].strip("_ ") for row in whole)]
    if not whole:
        names = list(columns)  # so that the error of the first row is reported
    if any(row.cells["text"] for row in whole):
        names.append("text")
    ids = {row.cells["id"] for row in whole} - {None}
    if len(ids) == len(whole):
        names.insert(0, "id")
    hint = ' A column that has only "_" counts as missing.'
    return Records(names, rows, [path], input="form", target="upos", hint=hint)


def _sentence(path: str, lines: Iterable[tuple[int, str]], columns: Sequence[str], parser: Any) -> Row | None:
    """Return the row for a block of numbered lines, or None if they are all comments."""
    comments: dict[str, str | None] = {}
    words: list[dict[str, Any]] = []
    start = 0
    for number, line in lines:
        if line.startswith("#"):
            comments.update(parser.parse_comment_line(line))
            continue
        start = start or number
        try:
            word = _word(line, len(words) + 1, columns, parser)
        except DataError as error:
            return Row(path, number, {}, str(error))
        if word:
            words.append(word)
    if not words:
        return Row(path, start, {}, "this sentence has no words. Add them, or remove it.") if start else None
    cells = {name: " ".join([as_token(word[name]) for word in words]) for name in columns}
    return Row(path, start, {"id": comments.get("sent_id"), "text": comments.get("text"), **cells})


def _word(line: str, expected_id: int, columns: Sequence[str], parser: Any) -> dict[str, Any] | None:
    """Return a word's fields, or None for a multiword token (3-4) or an empty node (8.1), which has no tag to learn."""
    fields = ("id", *columns, "surplus field")  # one more than a line has, so that a surplus one shows
    try:
        word = parser.parse_line(line, fields, {"id": parser.DEFAULT_FIELD_PARSERS["id"]})
    except parser.ParseException:
        word = {}
    if len(word) != len(fields) - 1 or not all(word[name] for name in columns):
        raise DataError(
            f'this is no line of CoNLL-U. Write a number and {len(columns)} fields between tabs, with "_" for no '
            'value. If the whole file has other fields, set "format" (--data-format) to "conll".'
        )
    if isinstance(word["id"], tuple):
        return None
    if word["id"] != expected_id:
        raise DataError(
            f"expected word {expected_id}, but found {word['id']}. Number the words of each sentence from 1, and put "
            "one empty line between sentences."
        )
    return word


FORMAT = Format("conllu", _read, _matches)
