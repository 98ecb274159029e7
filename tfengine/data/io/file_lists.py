"""Read the list of files of a `DistributeFilesDataset`, and distribute the files by size."""

import heapq
import os
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from tfengine.data.io.file_content import parse_literal, read_text
from tfengine.data.io.shards import (
    HDF_ENDINGS,
    TABLE_ENDINGS,
    expand_pattern,
    find_shards,
    is_pattern,
    refuse_mixed_kinds,
    with_gzip,
)
from tfengine.data.io.tag_files import read_tag_list
from tfengine.errors import DataError, OptionError

_SHARD_ENDINGS = (*HDF_ENDINGS, ".parquet", ".zip", *with_gzip([*TABLE_ENDINGS, ".txt"]))


def list_files(files: Any) -> list[Any]:
    """Return the entries of the option `files`, which is a list, a function, a pattern, a folder or a file with a list.

    An entry is a path, or a list or dict of paths that belong together. A pattern gives an entry for each match.
    """
    if callable(files):
        files = files()
    elif isinstance(files, str | os.PathLike):
        path = os.fspath(files)
        if is_pattern(path):
            files = [path]
        elif os.path.isdir(path):
            files = find_shards(path, _SHARD_ENDINGS)
            refuse_mixed_kinds(path, files)
        elif path.lower().endswith(".txt"):
            files = [line for line in read_tag_list(path) if not line.startswith("#")]
        elif path.lower().endswith((".json", ".py")):
            files = parse_literal(path, read_text(path), 'a list such as ["a.hdf", "b.hdf"]')
    if not isinstance(files, list | tuple) or not files:
        raise OptionError(
            "files",
            f"found {reprlib.repr(files)}. Give a list of paths, or a .txt, .json or .py file that holds one, "
            "or else a pattern or a folder.",
        )
    return [match for entry in files for match in _matches(entry)]


def _matches(entry: Any) -> list[Any]:
    """Return the files that a pattern matches or, if there are none, the folders. Any other entry stays."""
    if not isinstance(entry, str | os.PathLike) or not is_pattern(os.fspath(entry)):
        return [entry]
    found = expand_pattern(os.fspath(entry), takes_folder=lambda _: True)
    return [path for path in found if not os.path.isdir(path)] or found


def paths_in(entry: Any) -> list[str]:
    """Return all paths in an entry, at any depth."""
    if isinstance(entry, Mapping | list | tuple):
        items = entry.values() if isinstance(entry, Mapping) else entry
        return [path for item in items for path in paths_in(item)]
    if not isinstance(entry, str | os.PathLike):
        raise OptionError("files", f"holds {reprlib.repr(entry)}, which is no path.")
    return [os.fspath(entry)]


def size_in_bytes(entry: Any) -> int:
    try:
        return sum(map(os.path.getsize, paths_in(entry)))
    except OSError as error:
        raise DataError(f"{error.filename}: cannot be opened ({error.strerror}). Check the path.") from None


def split_by_size(sizes: Sequence[int], count: int) -> list[slice]:
    """Split a list of files into `count` consecutive slices of about equal total size.

    A slice is empty only if there are too few files. The cuts must match RETURNN's, which is why a file that starts a
    slice does not count towards the new target size.
    """
    if len(sizes) < count:
        return [slice(number, number + 1) for number in range(count)]
    cuts, filled, left, target = [0], 0, sum(sizes), sum(sizes) / count
    for position, size in enumerate(sizes):
        left -= size
        later_slices = count - len(cuts)
        is_needed_later = len(sizes) - position <= later_slices
        if not later_slices or (filled + size <= target and not is_needed_later):
            filled += size
            continue
        ends_this_slice = not is_needed_later and (
            position == cuts[-1] or abs(filled + size - target) <= abs(filled - target)
        )
        if ends_this_slice:
            cuts.append(position + 1)
            filled = 0
        else:
            cuts.append(position)
            filled = size
        target = left / later_slices
    return [slice(*ends) for ends in zip(cuts, [*cuts[1:], len(sizes)], strict=True)]


def balance_by_size(sizes: Sequence[int], count: int) -> list[list[int]]:
    """Return `count` sorted lists of file positions. Each file, largest first, joins the smallest list so far."""
    shares: list[list[int]] = [[] for _ in range(count)]
    loads = [(0, 0, number) for number in range(count)]
    for position in sorted(range(len(sizes)), key=lambda position: -sizes[position]):
        load, files, number = loads[0]
        shares[number].append(position)
        heapq.heapreplace(loads, (load + sizes[position], files + 1, number))
    return [sorted(share) for share in shares]
