"""Read safetensors: one file, or shards with an index."""

import functools
import importlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self, final

import numpy as np

from tfengine.checkpoints.weights.source import Shapes, WeightFiles
from tfengine.errors import CheckpointError
from tfengine.extras import import_extra
from tfengine.files import SAFETENSORS_NAMES

ENDINGS = (".safetensors", ".safetensors.index.json")
_READABLE_TYPES = {"F64", "F32", "F16", "BF16", "I64", "I32", "I16", "I8", "U8", "BOOL"}


def shard_names(index: str) -> list[str]:
    """Return the names of the files that an index lists. They lie beside it."""
    try:
        with open(index, "rb") as file:
            names = sorted(set(json.load(file)["weight_map"].values()))
        if not all(name.endswith(ENDINGS[0]) and os.path.basename(name) == name for name in names):
            raise ValueError("it lists other files than safetensors beside it")
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CheckpointError(f"{index}: is no index of safetensors ({error}). Download or write it again.") from None
    return names


@final
class Safetensors(WeightFiles):
    """A .safetensors file, an index of shards, or a folder with either. Floats of any width are read as float32."""

    @classmethod
    def at(cls, path: str) -> Self | None:
        if path.endswith(ENDINGS):
            return cls(path)
        inside = (os.path.join(path, name) for name in SAFETENSORS_NAMES)
        return next((cls(file) for file in inside if os.path.isfile(file)), None)

    @property
    def main_file(self) -> str:
        return self.location

    @functools.cached_property
    def files(self) -> list[str]:
        """The files that hold the arrays."""
        if self.location.endswith(ENDINGS[0]):
            return [self.location]
        return [os.path.join(os.path.dirname(self.location), name) for name in shard_names(self.location)]

    @property
    def shapes(self) -> Shapes:
        return self._contents[0]

    def read(self, name: str) -> np.ndarray:
        # The file is mapped anew for each array. Pages that stayed mapped would count as a second copy of the weights.
        with _opened(path := self._contents[1][name]) as file:
            if (kind := file.get_slice(name).get_dtype()) not in _READABLE_TYPES:
                raise CheckpointError(f'{path}: "{name}" has the unsupported type {kind}. Use weights in F32 or BF16.')
            array = file.get_tensor(name)
        return array.astype(np.float32, copy=False) if "F" in kind else array

    @functools.cached_property
    def _contents(self) -> tuple[Shapes, dict[str, str]]:
        """The shape and the file of each array."""
        shapes, places = {}, dict[str, str]()
        for path in self.files:
            with _opened(path) as file:
                for name in file.keys():  # noqa: SIM118
                    if name in places:
                        raise CheckpointError(f'{path}: has "{name}", as {places[name]} does. Write the shards again.')
                    shapes[name], places[name] = tuple(file.get_slice(name).get_shape()), path
        return shapes, places


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    library = import_extra("safetensors", "safetensors", path)
    importlib.import_module("ml_dtypes")  # gives NumPy the type bfloat16
    try:
        with library.safe_open(path, "numpy") as file:
            yield file
    except (library.SafetensorError, OSError) as error:
        raise CheckpointError(f"{path}: is missing or damaged ({error}). Download or write it again.") from None
