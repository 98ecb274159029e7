"""Weights that are already in memory, such as those that one pretraining stage hands to the next."""

from collections.abc import Mapping
from typing import final

import numpy as np

from tfengine.checkpoints.weights.source import Shapes, WeightSource


@final
class WeightsInMemory(WeightSource):
    """A source that wraps a dict of arrays, without copying them."""

    def __init__(self, location: str, arrays: Mapping[str, np.ndarray], global_step: int = 0) -> None:
        super().__init__(location)
        self._arrays = arrays
        self._shapes = {name: np.shape(array) for name, array in arrays.items()}
        self._global_step = global_step

    @property
    def shapes(self) -> Shapes:
        return self._shapes

    def read(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def global_step(self) -> int:
        return self._global_step
