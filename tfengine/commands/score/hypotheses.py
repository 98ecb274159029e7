"""Read the files that `search` and `predict` write. Of a beam, the first hypothesis counts."""

import ast
import json
import re
from typing import Any, Literal

from tfengine.commands.score.pairing import Texts
from tfengine.data.corpora.audio.recordings import ENDINGS
from tfengine.data.io.file_content import parse_literal, read_text, stripped_lines
from tfengine.errors import DataError

Format = Literal["txt", "py", "jsonl"]
_FILE_OR_PART = re.compile(rf"({'|'.join(map(re.escape, (*ENDINGS, '.npy')))})(@[\d.]+-[\d.]*)?(#\d+)?$", re.IGNORECASE)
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
    cells = [line.split("\t") for line in text.split("\n") if line.strip(" ")]
    if file_format is None and cells and all(len(pair) == 2 for pair in cells):
        return _from_predictions(path, [{"input": given, "result": result} for given, result in cells])
    if _BEAM.match(lines[0]):
        for index, line in enumerate(lines):
            if line:
                place = f"{path}:{index + 1}"
                lines[index] = _first_hypothesis(place, _parse_beam(place, line))
    return Texts(path, lines)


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
        is_prediction = isinstance(record, dict) and "result" in record and isinstance(record.get("input"), str)
        is_hypothesis = isinstance(record, dict) and "tag" in record and isinstance(record.get("text"), str)
        if not (is_prediction or is_hypothesis) or (records and is_prediction != ("result" in records[0])):
            raise DataError(f'{path}:{number}: expected {{"tag": ..., "text": "..."}}. Search again, or pass --format.')
        records.append(record)
    if records and "result" in records[0]:
        return _from_predictions(path, records)
    texts, tags = [record["text"] for record in records], [str(record["tag"]) for record in records]
    return Texts(path, texts, [tags], [[record.get("input") for record in records]])


def _from_predictions(path: str, records: list[dict[str, Any]]) -> Texts:
    """Return the results of `predict`. A manifest's ids are their tags, or else the paths of recordings."""
    inputs, texts = [" ".join(record["input"].split()) for record in records], []
    for given, record in zip(inputs, records, strict=True):
        if record["result"] is None:
            raise DataError(f'{path}: "{given}" has no result. Mend that input, and predict again.')
        result = record["result"]
        texts.append(" ".join(map(str, result)) if isinstance(result, list) else str(result).strip())
    are_files = all(_FILE_OR_PART.search(given) for given in inputs)
    if all("tag" in record for record in records):
        return Texts(path, texts, [[str(record["tag"]) for record in records]], [] if are_files else [inputs])
    return Texts(path, texts, [inputs]) if are_files else Texts(path, texts, inputs=[inputs])
