"""Parallel text: two files, in which the lines with the same number are a source and its target."""

import os
import re
from collections.abc import Sequence

from tfengine.data.corpora.formats.base import Format, Probe, Records, read_lines
from tfengine.data.corpora.manifest.tables import Row, TableOptions
from tfengine.errors import DataError


def languages_of(source: str, target: str) -> list[str] | None:
    """Return the one part in which two file names differ, such as "en" and "de", or None if there is no such part."""
    source_parts, target_parts = _name_parts(source), _name_parts(target)
    if len(source_parts) != len(target_parts):
        return None
    differing = [[one, other] for one, other in zip(source_parts, target_parts, strict=True) if one != other]
    if len(differing) == 1 and _target_beside(source, differing[0]) == target:
        return differing[0]
    return None


def _name_parts(path: str) -> list[str]:
    return re.split(r"([._-])", os.path.basename(path))


def _target_beside(source: str, languages: Sequence[str]) -> str | None:
    """Return `source` with the target language in place of the last mention of its own, if that file exists."""
    parts = _name_parts(source)
    mentions = [at for at, part in enumerate(parts) if part == languages[0]]
    if not mentions:
        return None
    parts[mentions[-1]] = languages[1]
    target = os.path.join(os.path.dirname(source), "".join(parts))
    return target if os.path.isfile(target) else None


def _lines(path: str) -> list[str]:
    lines = [line.strip() for line in read_lines(path)]
    return lines if lines[-1] else lines[:-1]


def _read(path: str, options: TableOptions) -> Records:
    sources = _lines(path)
    target_path = options.target_path
    if not target_path and options.languages:
        target_path = _target_beside(path, options.languages)
    if not target_path:
        if Probe(path).has_table_ending:
            raise DataError(
                f"{path}: is a table, but parallel text is expected. Give a file with a source on each line."
            )
        rows = [Row(path, number, {"source": source}) for number, source in enumerate(sources, 1)]
        hint = ' Name the file of targets as "target_path" (--dev-target, or ++test_target on a config from init).'
        return Records(["source"], rows, [path], input="source", hint=hint)
    if os.path.realpath(target_path) == os.path.realpath(path):
        raise DataError(f"{path}: is both source and target. Name the file of the other language.")
    targets = _lines(target_path)
    count = min(len(sources), len(targets))
    for longer, lines, shorter in ((path, sources, target_path), (target_path, targets, path)):
        if any(lines[count:]):
            raise DataError(
                f"{longer}:{count + 1}: this file has {len(lines)} lines, but {shorter} has {count}. Parallel files "
                "need the same number. Look for a line that was lost or split, or for the wrong file."
            )
    pairs = list(zip(sources, targets, strict=False))
    while pairs and not any(pairs[-1]):
        pairs.pop()
    rows = [Row(path, number, {"source": one, "target": other}) for number, (one, other) in enumerate(pairs, 1)]
    return Records(["source", "target"], rows, [path, target_path], input="source", target="target")


FORMAT = Format("parallel", _read, options=("target_path", "languages"))
