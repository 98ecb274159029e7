"""A model's stored weights, under the names and in the layouts of a network's variables."""

import fnmatch
from collections.abc import Sequence
from typing import final

import numpy as np

from tfengine.checkpoints.weights.alignment import aligned
from tfengine.checkpoints.weights.source import Shapes, WeightSource
from tfengine.errors import CheckpointError
from tfengine.pretrained.family import Blueprint
from tfengine.pretrained.weight_map import Link


@final
class MappedWeights(WeightSource):
    """Reads `stored` through the links of a blueprint. A weight that is missing, or that has no use, is an error."""

    def __init__(self, name: str, stored: WeightSource, blueprint: Blueprint) -> None:
        super().__init__(name)
        self._stored, self._blueprint = stored, blueprint
        self._stored_names = {self._plain(name): name for name in stored.shapes}
        self._resolve_copies()
        self._links: dict[str, Link] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        for link in blueprint.links:
            missing = [name for name in link.stored if self._plain(name) not in self._stored_names]
            if link.is_new or (missing and link.is_optional):
                continue
            if missing:
                raise self._mismatch(f'lack "{missing[0]}"')
            self._links |= dict.fromkeys(link.variables, link)
            self._shapes |= dict(zip(link.variables, self._shapes_of(link), strict=True))
        self._refuse_unused()

    @property
    def shapes(self) -> Shapes:
        return self._shapes

    def read(self, name: str) -> np.ndarray:
        link = self._links[name]
        arrays = link.read(*map(self._read_stored, link.stored))
        return aligned(arrays[link.variables.index(name)])

    def kept_arrays(self) -> dict[str, np.ndarray]:
        """Return those of the blueprint's `kept` arrays that are stored."""
        return {
            name: self._read_stored(name) for name in self._blueprint.kept if self._plain(name) in self._stored_names
        }

    def _plain(self, name: str) -> str:
        """Return a stored name without the prefix, and with the usual ending."""
        for ending, usual in self._blueprint.renamed.items():
            if name.endswith(ending):
                name = name.removesuffix(ending) + usual
        return name.removeprefix(self._blueprint.prefix)

    def _read_stored(self, name: str) -> np.ndarray:
        return self._stored.read(self._stored_names[self._plain(name)])

    def _resolve_copies(self) -> None:
        """Let a tied array stand in for a linked one that is not stored. If both are, they must be equal."""
        for copy, linked in self._blueprint.copies.items():
            if not (stored := self._stored_names.pop(self._plain(copy), None)):
                continue
            original = self._stored_names.setdefault(self._plain(linked), stored)
            if original != stored and not np.array_equal(self._stored.read(stored), self._stored.read(original)):
                raise CheckpointError(
                    f'{self.location}: config.json ties "{stored}" to "{original}", but they differ. '
                    'Set "tie_word_embeddings" to false there.'
                )

    def _shapes_of(self, link: Link) -> Sequence[tuple[int, ...]]:
        """Return the shapes of a link's variables, by applying it to arrays that take no memory."""
        shapes = [self._stored.shapes[self._stored_names[self._plain(name)]] for name in link.stored]
        try:
            return [array.shape for array in link.read(*(np.broadcast_to(np.float32(1), shape) for shape in shapes))]
        except (ValueError, IndexError):
            raise self._mismatch(f'have "{link.stored[0]}" in the shape {list(shapes[0])}') from None

    def _refuse_unused(self) -> None:
        linked = {self._plain(name) for link in self._blueprint.links for name in link.stored}
        others = sorted(self._stored_names.keys() - linked)
        unused = [name for name in others if not any(fnmatch.fnmatchcase(name, p) for p in self._blueprint.unused)]
        if unused:
            more = f" and {len(unused) - 1} more" if len(unused) > 1 else ""
            raise self._mismatch(f'have "{self._stored_names[unused[0]]}"{more}, which no layer uses')

    def _mismatch(self, problem: str) -> CheckpointError:
        return CheckpointError(
            f"{self.location}: the weights {problem}. They do not fit config.json, or are of an unsupported variant."
        )
