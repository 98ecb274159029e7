"""SpecAugment (Park and others, 2019), without time warping."""

from dataclasses import dataclass

import numpy as np

from tfengine.data.ragged import Array
from tfengine.options import check_range


@dataclass(frozen=True, kw_only=True)
class SpecAugment:
    """Widths are shares of their axis, so that one setting suits single words and long sentences."""

    time_masks: int = 2
    max_time_share: float = 0.1
    feature_masks: int = 2
    max_feature_share: float = 0.15

    def __post_init__(self) -> None:
        check_range(self, "time_masks", "feature_masks", least=0)
        check_range(self, "max_time_share", "max_feature_share", least=0, below=1)

    def apply(self, features: Array, random: np.random.Generator) -> Array:
        """Masked values become their feature's mean over the recording."""
        frames = _stretches(features.shape[0], self.time_masks, self.max_time_share, random)
        bands = _stretches(features.shape[1], self.feature_masks, self.max_feature_share, random)
        return np.where(frames[:, None] | bands, features.mean(axis=0), features)


def _stretches(size: int, count: int, max_share: float, random: np.random.Generator) -> Array:
    masked = np.zeros(size, bool)
    for width_draw, start_draw in random.random((count, 2)).tolist():
        width = int(width_draw * (int(size * max_share) + 1))
        start = int(start_draw * (size - width + 1))
        masked[start : start + width] = True
    return masked
