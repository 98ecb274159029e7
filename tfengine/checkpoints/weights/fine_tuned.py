"""Read a fine-tuned checkpoint as a whole model: with the frozen variables of its base, and with LoRA merged."""

import functools
from collections.abc import Callable, Collection
from typing import final

import numpy as np

from tfengine.checkpoints.weights.base_note import BASE_NOTE, BaseNote, BaseVariable, read_base_note
from tfengine.checkpoints.weights.source import Shapes, WeightFiles, WeightSource
from tfengine.config.keys.fine_tuning import AdapterNames, adapted_weights
from tfengine.errors import CheckpointError

BaseReader = Callable[[str], np.ndarray]
"""Returns the base model's value of a variable."""


def as_whole_model(
    stored: WeightSource, read_base: BaseReader | None = None, unmerged: Collection[str] = ()
) -> WeightSource:
    """Return a source with the variables that `stored` leaves to its base, and with its adapters merged.

    Without `read_base`, those variables are listed but cannot be read. The weights `unmerged` keep their adapters.
    """
    note = read_base_note(stored.location) if isinstance(stored, WeightFiles) else None
    if note is None and not adapted_weights(stored.shapes):
        return stored
    return _WholeModel(stored, note or BaseNote("", {}), read_base, unmerged)


@final
class _WholeModel(WeightSource):
    def __init__(
        self, stored: WeightSource, note: BaseNote, read_base: BaseReader | None, unmerged: Collection[str]
    ) -> None:
        super().__init__(stored.location)
        self._stored, self._note, self._read_base = stored, note, read_base
        self._merged = set(adapted_weights(stored.shapes)) - set(unmerged)
        if lost := set(adapted_weights(stored.shapes)) - stored.shapes.keys() - note.variables.keys():
            raise CheckpointError(
                f'{stored.location}: has an adapter for "{min(lost)}", but not that weight. '
                f"Restore the file {stored.location}{BASE_NOTE}, which identifies the base model."
            )

    @property
    def shapes(self) -> Shapes:
        return self._shapes

    def read(self, name: str) -> np.ndarray:
        value = self._from_base(name) if name in self._note.variables else self._stored.read(name)
        if name not in self._merged:
            return value
        left, right, scale = map(self._stored.read, AdapterNames.of(name))
        return value + left @ (right * scale)

    def global_step(self) -> int:
        return self._stored.global_step()

    @functools.cached_property
    def _shapes(self) -> Shapes:
        adapters = {name for weight in self._merged for name in AdapterNames.of(weight)}
        own = {name: shape for name, shape in self._stored.shapes.items() if name not in adapters}
        return {name: variable.shape for name, variable in self._note.variables.items()} | own

    def _from_base(self, name: str) -> np.ndarray:
        if self._read_base is None:
            raise CheckpointError(
                f'{self.location}: holds only what was trained, and "{name}" is in {self._note.source}. '
                "Export the model with --format safetensors, and load that file."
            )
        value = self._read_base(name)
        if BaseVariable.of(value) != self._note.variables[name]:
            raise CheckpointError(
                f'{self.location}: was fine-tuned from another base model: "{name}" has other values now. '
                f"Restore {self._note.source} as it was."
            )
        return value
