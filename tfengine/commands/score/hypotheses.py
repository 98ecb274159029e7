"""Read the files that a search writes. Where a file has whole beams, the first hypothesis of each counts."""

import ast
import json
import re
from typing import Any, Literal

from tfengine.commands.score.pairing import Texts
from tfengine.data.io.file_content import parse_literal, read_text, split_lines
from tfengine.errors import DataError

Format = Literal["txt", "py", "jsonl"]
_BEAM = re.compile(r"""\[\((-?[\d.e+-]+|-?inf|nan), ['"]""")


def read_hypotheses(path: str, file_format: Format | None = None) -> Texts:
    """Read a file of hypotheses. Without `file_format`, the format is detected from the content."""
    text = read_text(path)
    if not text:
        raise DataError(f"{path}: is empty. Write it with tfengine search ++search_output_file.")
    if file_format == "py" or (file_format is None and re.match(r"""\s*\{ *\n\s*['"}]""", text)):
        return _from_dict(path, text)
    lines = stripped_lines(path, text)
    if file_format == "jsonl" or (file_format is None and re.search(r'\A\s*\{\s*"|^[ {]*+"tag":', text, re.M)):
        return _from_json_lines(path, lines)
    if _BEAM.match(lines[0]):
        for index, line in enumerate(lines):
            if line:
                place = f"{path}:{index + 1}"
                lines[index] = _first_hypothesis(place, _parse_beam(place, line))
    return Texts(path, lines)


def stripped_lines(path: str, text: str) -> list[str]:
    """Split a file's text into stripped lines. Empty lines are kept, since they stand for empty texts."""
    return [line.strip() for line in split_lines(path, text.removesuffix("\n"))]


def _parse_beam(place: str, line: str) -> object:
    try:
        return ast.literal_eval(line)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise DataError(f"{place}: is not a complete list of (score, text) with finite scores. Search again.") from None


def _first_hypothesis(place: str, value: object) -> str:
    match value:
        case str(text) | [(int() | float(), str(text)), *_]:
            return text
    raise DataError(f"{place}: expected a text, or a list of (score, text). Search again, or pass --format.")


def _from_dict(path: str, text: str) -> Texts:
    content = parse_literal(path, text, "a dict of texts by tag")
    if not isinstance(content, dict):
        raise DataError(f"{path}: expected a dict of texts by tag. Search again, or pass another --format.")
    texts = [_first_hypothesis(f'{path}: sequence "{tag}"', value) for tag, value in content.items()]
    return Texts(path, texts, [list(map(str, content))])


def _from_json_lines(path: str, lines: list[str]) -> Texts:
    records: list[dict[str, Any]] = []
    for number, line in enumerate(lines, 1):
        if not line:
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict) or not isinstance(record.get("text"), str) or "tag" not in record:
            raise DataError(f'{path}:{number}: expected {{"tag": ..., "text": "..."}}. Search again, or pass --format.')
        records.append(record)
    texts, tags = [record["text"] for record in records], [str(record["tag"]) for record in records]
    return Texts(path, texts, [tags], [[record.get("input") for record in records]])
