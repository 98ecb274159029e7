"""Add up the losses of a pass over a dataset."""

import dataclasses
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from tfengine.network.emit.network import EmittedNetwork

BatchSums = Mapping[str, Mapping[str, Any]]
"""The fields of each layer's `LossSums`, by layer."""


def loss_fetches(emitted: EmittedNetwork) -> BatchSums:
    """Return the scalar tensors to fetch in each step for the losses' sums and counts."""
    return {
        layer: {
            field.name: value for field in dataclasses.fields(sums) if (value := getattr(sums, field.name)) is not None
        }
        for layer, sums in emitted.losses.items()
    }


class Scores:
    """Adds up the losses, errors and frame counts of many batches, and computes their means."""

    def __init__(self, *, with_exp: bool) -> None:
        self._with_exp = with_exp
        self.totals: Counter[tuple[str, str]] = Counter()

    def add(self, sums: BatchSums) -> None:
        self.totals.update({(layer, field): float(value) for layer in sums for field, value in sums[layer].items()})

    def as_state(self) -> list[list[Any]]:
        """Return the totals as JSON values, for a checkpoint."""
        return [[*key, total] for key, total in self.totals.items()]

    def add_state(self, state: list[list[Any]]) -> None:
        self.totals.update({(layer, name): total for layer, name, total in state})

    def means(self, field: str) -> dict[str, float]:
        """Return the mean of the field "value" (the loss) or "error" for each layer."""
        layers = sorted(layer for layer, name in self.totals if name == field)
        means = {layer: self._mean(layer, field) for layer in layers}
        if self._with_exp and field == "value":
            means |= {f"{layer}:exp": math.exp(min(mean, 700)) for layer, mean in means.items()}
        return means

    def is_nothing_scored(self) -> bool:
        """Return whether every loss has skipped all labels, as CTC does if each sequence has too few frames."""
        layers = [layer for layer, name in self.totals if name == "value"]
        return bool(layers) and all(map(self._is_unscored, layers))

    def _is_unscored(self, layer: str) -> bool:
        return bool(self.totals[layer, "unscored"]) and not self.totals[layer, "count"]

    def _mean(self, layer: str, field: str) -> float:
        if field == "value" and self._is_unscored(layer):
            return math.inf
        count = self.totals[layer, "count"]
        if field == "error":
            count += self.totals[layer, "unscored"]
        return self.totals[layer, field] / (count or 1)

    def main(self) -> float | None:
        """Return the mean loss to show in the progress bar: that of "output", or else of the first layer."""
        means = self.means("value")
        return means.get("output", next(iter(means.values()), None))

    def named(self, dataset: str) -> dict[str, float]:
        """Return the means as "dev_score" and "dev_error", or as "dev_score_<layer>" if several layers have one."""
        named = {}
        for field, word in (("value", "score"), ("error", "error")):
            means = self.means(field)
            for layer, mean in means.items():
                name = f"{dataset}_{word}_{layer}" if len(means) > 1 else f"{dataset}_{word}"
                named[name] = mean
        return named
