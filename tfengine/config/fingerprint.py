"""The settings that shape a result, as short texts by path. Two of these show what has changed between two runs."""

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

_MOST_ITEMS, _MOST_CHARACTERS, _MOST_DEPTH = 50, 80, 40
_DIGEST = re.compile(r" ~[0-9a-f]{8}$")


def fingerprint(
    values: Mapping[str, Any], namespace: Mapping[str, Any], without: Collection[str] = ()
) -> dict[str, str]:
    """Where a text cannot tell all, as of a file or a function, " ~" and a checksum follow it.

    `namespace` holds the config's globals. Those in `without` do not count where a function reads them.
    """
    texts = {}
    for key, value in values.items():
        for path, item in _entries(key, value, _MOST_DEPTH):
            text, digest = _text(item, _MOST_DEPTH), Digest(item, namespace, without=without)
            text = text if len(text) <= _MOST_CHARACTERS else f"{text[:40]}... (#{_digest(text)})"
            texts[path] = text if digest.is_plain else f"{text} ~{digest}"
    return texts


def without_digests(texts: Mapping[str, str]) -> dict[str, str]:
    return {path: _DIGEST.sub("", text) for path, text in texts.items()}


def changed_paths(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Where there is a checksum, that decides."""

    def identity(text: str) -> str:
        return digest[0] if (digest := _DIGEST.search(text)) else text

    return [path for path in sorted({*before, *now}) if identity(before.get(path, "")) != identity(now.get(path, ""))]


def describe_changes(before: Mapping[str, str], now: Mapping[str, str], paths: Sequence[str], most: int) -> list[str]:
    lines = []
    for path in paths[:most]:
        old, new = (_DIGEST.sub("", side.get(path, "not set")) for side in (before, now))
        lines.append(f"{path}: {old} -> {new}" if old != new else f"{path}: {new} holds or reads other values")
    return lines + [f"and {len(paths) - most} more"] * (len(paths) > most)


def _entries(path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping) and depth:
        for key, item in value.items():
            yield from _entries(f"{path}/{key if isinstance(key, str) else _text(key, 1)}", item, depth - 1)
    elif value is not None:
        yield path, value


def _text(value: Any, depth: int) -> str:
    """The same in each process, so it holds no address and no order of a set. Stored setups are compared by it."""
    inner = functools.partial(_text, depth=depth - 1)
    if isinstance(value, str | os.PathLike):
        is_file = len(name := os.fspath(value)) < 1000 and ("." in name or "/" in name) and os.path.isfile(name)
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
        # A list may be a whole corpus, of which a sample has to do.
        sample = value[:: len(value) // _MOST_ITEMS + 1]
        return f"{len(value)} items " * (len(value) > _MOST_ITEMS) + f"[{', '.join(map(inner, sample))}]"
    if isinstance(value, types.FunctionType):
        return f"function {value.__name__} {inner(value.__code__)}"
    if isinstance(value, types.CodeType):
        return f"#{_digest(repr(value.co_code) + inner((value.co_names, value.co_consts)))}"
    return getattr(value, "__name__", type(value).__name__)


def _digest(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"
