"""The settings that shape a result, as short texts by path. Two of these show what has changed between two runs."""

import functools
import os
import types
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tfengine.config.settings import Settings
from tfengine.tensor import Dim, Tensor

_MOST_ITEMS, _MOST_CHARACTERS, _MOST_DEPTH = 50, 80, 40


def training_setup(settings: Settings) -> dict[str, str]:
    return fingerprint(
        {**vars(settings.network), **vars(settings.data), **vars(settings.update)}
        | {"moving_average_decay": settings.update.moving_average_decay or None}  # older states lack the key
        | {"random_seed": settings.run.random_seed}
    )


def fingerprint(values: Mapping[str, Any], *, with_times: bool = False) -> dict[str, str]:
    """A path stands with the size of its file and, `with_times`, with when that was changed."""
    text = functools.partial(_text, with_times=with_times)
    return dict(item for key, value in values.items() for item in _entries(key, value, _MOST_DEPTH, text))


def changes(before: Mapping[str, str], now: Mapping[str, str], most: int = 8) -> list[str]:
    paths = [path for path in sorted({*before, *now}) if before.get(path) != now.get(path)]
    lines = [f"{path}: {before.get(path, 'not set')} -> {now.get(path, 'not set')}" for path in paths]
    return lines[:most] + [f"and {len(lines) - most} more"] * (len(lines) > most)


def _entries(path: str, value: Any, depth: int, describe: Callable[[Any, int], str]) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping) and depth:
        for key, item in value.items():
            yield from _entries(
                f"{path}/{key if isinstance(key, str) else describe(key, 1)}", item, depth - 1, describe
            )
    elif value is not None:
        text = describe(value, depth)
        yield path, text if len(text) <= _MOST_CHARACTERS else f"{text[:40]}... (#{_digest(text)})"


def _text(value: Any, depth: int, *, with_times: bool) -> str:
    """The same in each process, so it holds no address and no order of a set."""
    inner = functools.partial(_text, depth=depth - 1, with_times=with_times)
    if isinstance(value, str | os.PathLike):
        is_file = len(name := os.fspath(value)) < 1000 and ("." in name or "/" in name) and os.path.isfile(name)
        changed = f", changed at {os.path.getmtime(name)}" if is_file and with_times else ""
        return repr(name) + (f" ({os.path.getsize(name):,} bytes{changed})" if is_file else "")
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
