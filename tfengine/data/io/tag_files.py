"""Read the files that list tags or their lengths."""

import math
import reprlib
from collections.abc import Mapping, Sequence

import numpy as np

from tfengine.data.io.file_content import is_pickle, parse_literal, read_pickle, read_text, split_lines
from tfengine.data.ragged import Array
from tfengine.errors import DataError

_USE_TEXT = "Write one tag on each line of a text file."
_LENGTHS = 'a dict such as {"tag": 12}'


def read_tag_list(path: str) -> list[str]:
    """Read the tags of a text file with one on each line, or of a pickled list. Surrounding spaces are removed."""
    if is_pickle(path):
        return _validate_tags(path, read_pickle(path, _USE_TEXT))
    return [tag for line in split_lines(path, read_text(path)) if (tag := line.strip())]


def read_tag_lists(paths: str | Mapping[str, str], names: Sequence[str]) -> dict[str, list[str]]:
    """Read equally long tag lists for `names`: from one shared list, a pickled dict of lists, or a file for each."""
    found: Mapping[str, object]
    if not isinstance(paths, str):
        found = {name: read_tag_list(path) for name, path in paths.items()}
    else:
        content = read_pickle(paths, _USE_TEXT) if is_pickle(paths) else read_tag_list(paths)
        found = content if isinstance(content, dict) else dict.fromkeys(names, content)
    if missing := [name for name in names if name not in found]:
        raise DataError(f'{paths}: has no list for the dataset "{missing[0]}". Give one for each.')
    lists = {name: _validate_tags(str(paths), found[name]) for name in names}
    if len({len(tags) for tags in lists.values()}) > 1:
        counts = ", ".join(f'{len(tags)} tags for "{name}"' for name, tags in lists.items())
        raise DataError(f"{paths}: has {counts}. List the same sequences for each, in the same order.")
    return lists


def _validate_tags(path: str, tags: object) -> list[str]:
    if not isinstance(tags, list | tuple | set) or not all(isinstance(tag, str) for tag in tags):
        raise DataError(f"{path}: holds {reprlib.repr(tags)}, not a list of strings. {_USE_TEXT}")
    return [tag.strip() for tag in tags]


def read_lengths(path: str, tags: Sequence[str], key: str | None = None) -> Array:
    """Read the lengths [len(tags)] from a Python or JSON dict by tag. With `key`, its values may be dicts by key."""
    lengths = parse_literal(path, read_text(path), _LENGTHS)
    if not isinstance(lengths, dict):
        raise DataError(f"{path}: holds {reprlib.repr(lengths)}. Write {_LENGTHS}.")
    if key:
        lengths = {tag: entry.get(key, entry) if isinstance(entry, dict) else entry for tag, entry in lengths.items()}
    for tag in tags:
        if tag not in lengths:
            raise DataError(f'{path}: has no length for the sequence "{tag}". List every sequence of the dataset.')
        if type(lengths[tag]) not in (int, float) or not 0 <= lengths[tag] < math.inf:
            raise DataError(f'{path}: the length of "{tag}" is {reprlib.repr(lengths[tag])}. Write a plain number.')
    return np.array([lengths[tag] for tag in tags])
