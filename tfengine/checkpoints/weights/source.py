"""The interface through which all weights are read."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

Shapes = Mapping[str, tuple[int, ...]]


class WeightSource(ABC):
    """A set of named arrays. Their names and shapes are known without TensorFlow and without reading any values."""

    def __init__(self, location: str) -> None:
        self.location = location
        """Where the weights are, as messages name it. For files, the path that a config gives to load them."""

    @property
    @abstractmethod
    def shapes(self) -> Shapes:
        """The shape of each array, by name. Raises `CheckpointError` if the source is damaged."""

    @abstractmethod
    def read(self, name: str) -> np.ndarray:
        """Read one of the arrays in `shapes`. Raises `CheckpointError` if it is damaged."""

    def global_step(self) -> int:
        """Return the number of training steps that led to these weights, or 0 if the source does not record it."""
        return 0

    def reader_for_config(self) -> Any:
        """Return the `reader` that a config's `custom_missing_load_func` gets."""
        return _TensorFlowStyleReader(self)


class WeightFiles(WeightSource):
    """A source on disk, which a config or a command names by a path."""

    @classmethod
    @abstractmethod
    def at(cls, path: str) -> Self | None:
        """Return the source that `path` would name in this format, or None if the format has no such paths.

        This reads nothing, and the files need not exist.
        """

    @property
    @abstractmethod
    def main_file(self) -> str:
        """The file that exists only if the source is complete, and that changes whenever the weights do."""


class _TensorFlowStyleReader:
    """Gives a source the methods of TensorFlow's `CheckpointReader` that configs call."""

    def __init__(self, source: WeightSource) -> None:
        self._source = source

    def get_tensor(self, name: str) -> np.ndarray:
        return self._source.read(name)

    def has_tensor(self, name: str) -> bool:
        return name in self._source.shapes

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(shape) for name, shape in self._source.shapes.items()}
