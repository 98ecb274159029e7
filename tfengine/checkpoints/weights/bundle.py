"""Read TensorFlow's checkpoint format, the tensor bundle: `<prefix>.index` and `<prefix>.data-*`."""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self, final

import numpy as np

from tfengine.backend import tf
from tfengine.checkpoints.weights.bundle_index import damaged_error, stored_shapes
from tfengine.checkpoints.weights.source import Shapes, WeightFiles

GLOBAL_STEP = "global_step"
"""The name under which a bundle stores the step count among its weights."""


def without_ending(path: str) -> str:
    """Return the prefix of a bundle, given the prefix itself or the path of one of its files."""
    return re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path)


@final
class TensorFlowBundle(WeightFiles):
    """A checkpoint as tfengine and RETURNN write it. Its `location` is the prefix. Only `read` needs TensorFlow."""

    @classmethod
    def at(cls, path: str) -> Self:
        return cls(without_ending(path))

    @property
    def main_file(self) -> str:
        return f"{self.location}.index"

    @property
    def shapes(self) -> Shapes:
        return self._weight_shapes

    def read(self, name: str) -> np.ndarray:
        with self._reporting_damage():
            return np.asarray(self._reader.get_tensor(name))

    def global_step(self) -> int:
        return int(self.read(GLOBAL_STEP)) if GLOBAL_STEP in self._index else 0

    def reader_for_config(self) -> Any:
        with self._reporting_damage():
            return self._reader

    @functools.cached_property
    def _index(self) -> Shapes:
        return stored_shapes(self.location)

    @functools.cached_property
    def _weight_shapes(self) -> Shapes:
        return {name: shape for name, shape in self._index.items() if name != GLOBAL_STEP}

    @functools.cached_property
    def _reader(self) -> Any:
        return tf.compat.v1.train.NewCheckpointReader(self.location)

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (tf.errors.OpError, RuntimeError, ValueError, IndexError) as error:
            raise damaged_error(self.location) from error
