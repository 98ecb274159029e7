"""`epoch_wise_filter`: train the first epochs on short sequences. It selects the same sequences as RETURNN."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfengine.data.ragged import Array
from tfengine.errors import OptionError
from tfengine.options import parse_nested

_OPTION = "epoch_wise_filter"


@dataclass(frozen=True, kw_only=True)
class Stage:
    """The filter for one range of epochs."""

    max_mean_len: float | None = None

    def apply(self, order: Array, lengths: Array, subsets: Sequence[str]) -> Array:
        """Keep the shortest sequences of `order`, up to the one with which their mean length reaches the limit."""
        if not self.max_mean_len:
            return order
        ranked, means = _by_length(order, lengths)
        # Where several counts meet the limit exactly, the path of the bisection decides.
        low, high = 0, len(order)
        while low < high:
            middle = (low + high) // 2
            if means[middle] == self.max_mean_len:
                break
            if means[middle] < self.max_mean_len:
                low = middle + 1
            else:
                high = middle
        return order[np.isin(order, ranked[: (low + high) // 2 + 1])]


@dataclass(frozen=True, kw_only=True)
class LibriSpeechStage(Stage):
    """The filter of LibriSpeechCorpus, which can also select subsets."""

    subdirs: Sequence[str] | None = None
    use_new_filter: bool = False

    def apply(self, order: Array, lengths: Array, subsets: Sequence[str]) -> Array:
        """Filter `order`. Without `use_new_filter`, halve the sorted sequences until their mean is within the limit."""
        if self.subdirs is not None:
            order = order[np.array([subsets[index] in self.subdirs for index in order.tolist()], bool)]
            if not len(order):
                raise OptionError(_OPTION, f'"subdirs" leaves no sequence. Choose from {sorted(set(subsets))}.')
        if self.use_new_filter or not self.max_mean_len:
            return super().apply(order, lengths, subsets)
        ranked, means = _by_length(order, lengths)
        last = len(order) // 2
        while last and means[last] > self.max_mean_len:
            last //= 2
        return ranked[: last + 1]


def _by_length(order: Array, lengths: Array) -> tuple[Array, Array]:
    """Return the sequences from short to long, and the mean length up to and including each."""
    ranked = order[np.lexsort((order, lengths[order]))]
    return ranked, np.cumsum(lengths[ranked]) / np.arange(1, len(ranked) + 1)


def parse_stages(given: Mapping[Any, Mapping[str, Any]] | None, kind: type[Stage]) -> list[tuple[int, float, Stage]]:
    """Parse `epoch_wise_filter` into a sorted list of first epoch, last epoch and stage."""
    stages = []
    for epochs, options in (given or {}).items():
        match epochs:
            case (int() | None as first, int() | None as last) if last in (None, -1) or (first or 1) <= (last or 0):
                end = math.inf if last is None or last == -1 else last
                stages.append((first or 1, end, parse_nested(_OPTION, kind, options)))
            case _:
                raise OptionError(_OPTION, f"found the key {epochs!r}. Give the first and last epoch, as in (1, 5).")
    return sorted(stages, key=lambda stage: stage[:2])
