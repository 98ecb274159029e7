"""Find the files that a glob pattern or a folder stands for."""

import glob
import os
import re
from collections.abc import Callable, Sequence

from tfengine.errors import DataError

HDF_ENDINGS = (".hdf", ".hdf5", ".h5")
TABLE_ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
_SPLIT = re.compile(r"(?<![a-z])(train(?:ing)?|dev|val|valid|validation|eval|test)(?![a-z])")


def is_pattern(path: str) -> bool:
    """Return whether `path` has wildcards, and is not the real name of a file or folder."""
    return bool(re.search(r"[*?]|\[.+\]", path)) and not os.path.lexists(path)


def find_shards(paths: str | Sequence[str], endings: Sequence[str]) -> list[str]:
    """Replace each pattern by its files, and each folder by its files with one of the `endings`. Others stay.

    Raises a `DataError` if a pattern or a folder has no such file.
    """
    shards = []
    for path in [paths] if isinstance(paths, str) else paths:
        if not os.path.isdir(path):
            shards += expand_pattern(path)
        elif files := files_in(path, endings):
            shards += files
        else:
            raise DataError(f"{path}: is a folder with no file that ends in {', '.join(endings)}. Name the files.")
    return shards


def expand_pattern(path: str, takes_folder: Callable[[str], bool] = lambda _: False) -> list[str]:
    """Return the files that a pattern matches and the folders that `takes_folder` accepts, or else `[path]`."""
    if not is_pattern(path):
        return [path]
    root = os.path.dirname(path)
    while is_pattern(root):
        root = os.path.dirname(root)
    # The folders that exist are taken as they are spelled, even with brackets.
    matches = glob.glob(glob.escape(root) + path[len(root) :], recursive=True)
    found = {match for match in matches if not os.path.isdir(match) or takes_folder(match)}
    if not found:
        raise DataError(f"{path}: matches no file. Check the pattern, and the folder that it starts from.")
    return sorted(found, key=_natural_order)


def files_in(folder: str, endings: Sequence[str]) -> list[str]:
    """Return the files directly in a folder that have one of the `endings` and are not hidden.

    Raises a `DataError` if their names show several splits, since reading them as one would train on the test set.
    """
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if not entry.is_dir() and not entry.name.startswith(".")]
    except OSError as error:
        raise DataError(f"{folder}: cannot be read ({error.strerror}). Check the path.") from None
    names = sorted((name for name in names if name.lower().endswith(tuple(endings))), key=_natural_order)
    splits = {name: _SPLIT.findall(name.lower()) for name in names}
    if len(set(map(tuple, splits.values()))) > 1:
        shown = sorted({"-".join(words) or re.split(r"[-_]?\d|\.", name)[0] or name for name, words in splits.items()})
        example = re.sub(r"\d+", "*", next(name for name in reversed(names) if splits[name]))
        raise DataError(
            f"{folder}: has several splits ({', '.join(shown)}). "
            f"Name the files of one, as in '{os.path.join(folder, example)}'."
        )
    return [os.path.join(folder, name) for name in names]


def refuse_mixed_kinds(folder: str, files: Sequence[str]) -> None:
    """Raise a `DataError` if a folder's files have different endings, so that some may be no shards."""
    endings = sorted({os.path.splitext(file.lower().removesuffix(".gz"))[1] for file in files})
    if len(endings) > 1:
        pattern = os.path.join(folder, f"*{endings[0]}")
        raise DataError(f"{folder}: has files of several kinds ({', '.join(endings)}). Name one, as in '{pattern}'.")


def with_gzip(endings: Sequence[str]) -> tuple[str, ...]:
    return (*endings, *(f"{ending}.gz" for ending in endings))


def _natural_order(path: str) -> tuple[list[str | int], str]:
    """Return a key that sorts "part-2" before "part-10", in any locale."""
    parts = re.split(r"([0-9]+)", path)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], path
