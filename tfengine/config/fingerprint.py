"""Summarise settings as short texts by path, so that two runs can be compared and their differences shown."""

import functools
import os
import re
import types
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfengine.config.digests import Digest
from tfengine.tensor import Dim, Tensor

_MAX_ITEMS, _MAX_CHARACTERS, _MAX_DEPTH = 50, 80, 40
_DIGEST = re.compile(r" ~[0-9a-f]{8}$")


def fingerprint(
    values: Mapping[str, Any], namespace: Mapping[str, Any], without: Collection[str] = ()
) -> dict[str, str]:
    """Return a short text for each entry of `values` and of the dicts inside it, by a path such as "train/files".

    Where the text does not capture the value, as for a file or a function, " ~" and a checksum follow it. `namespace`
    holds the config's globals. Those in `without` are ignored where a function reads them.
    """
    texts = {}
    for key, value in values.items():
        for path, item in _flatten(key, value, _MAX_DEPTH):
            text, digest = _stable_text(item, _MAX_DEPTH), Digest(item, namespace, without=without)
            text = text if len(text) <= _MAX_CHARACTERS else f"{text[:40]}... (#{_digest(text)})"
            texts[path] = text if digest.is_plain else f"{text} ~{digest}"
    return texts


def without_digests(texts: Mapping[str, str]) -> dict[str, str]:
    """Return a fingerprint without its checksums."""
    return {path: _DIGEST.sub("", text) for path, text in texts.items()}


def changed_paths(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Return the paths at which two fingerprints differ. An entry with a checksum is compared by that alone."""

    def identity(text: str) -> str:
        digest = _DIGEST.search(text)
        return digest[0] if digest else text

    return [path for path in sorted({*before, *now}) if identity(before.get(path, "")) != identity(now.get(path, ""))]


def describe_changes(before: Mapping[str, str], now: Mapping[str, str], paths: Sequence[str], most: int) -> list[str]:
    """Return a line with the old and the new value for each of the first `most` of `paths`."""
    lines = []
    for path in paths[:most]:
        old, new = (_DIGEST.sub("", side.get(path, "not set")) for side in (before, now))
        lines.append(f"{path}: {old} -> {new}" if old != new else f"{path}: {new} holds or reads other values")
    if len(paths) > most:
        lines.append(f"and {len(paths) - most} more")
    return lines


def _flatten(path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Yield the path and value of each leaf in nested dicts, except those that are None."""
    if isinstance(value, Mapping) and depth:
        for key, item in value.items():
            yield from _flatten(f"{path}/{key if isinstance(key, str) else _stable_text(key, 1)}", item, depth - 1)
    elif value is not None:
        yield path, value


def _stable_text(value: Any, depth: int) -> str:
    """Return a text for a value that is the same in every process. Checkpoints store it, so it must not change."""
    inner = functools.partial(_stable_text, depth=depth - 1)
    if isinstance(value, str | os.PathLike):
        name = os.fspath(value)
        is_file = len(name) < 1000 and ("." in name or "/" in name) and os.path.isfile(name)
        return repr(name) + (f" ({os.path.getsize(name):,} bytes)" if is_file else "")
    if value is None or isinstance(value, int | float | bytes | np.generic):
        return str(value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"array {list(value.shape)} #{zlib.crc32(value.tobytes()):08x}"
    if isinstance(value, Dim | Tensor):
        return f"{type(value).__name__} {value.name}"
    if depth <= 0:
        return type(value).__name__
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{inner(key)}: {inner(item)}" for key, item in value.items()) + "}"
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(map(inner, value))) + "}"
    if isinstance(value, list | tuple):
        # A list may be a whole corpus, so only a sample of it is used.
        sample = value[:: len(value) // _MAX_ITEMS + 1]
        text = f"[{', '.join(map(inner, sample))}]"
        return f"{len(value)} items {text}" if len(value) > _MAX_ITEMS else text
    if isinstance(value, types.FunctionType):
        return f"function {value.__name__} {inner(value.__code__)}"
    if isinstance(value, types.CodeType):
        return f"#{_digest(repr(value.co_code) + inner((value.co_names, value.co_consts)))}"
    return getattr(value, "__name__", type(value).__name__)


def _digest(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"
