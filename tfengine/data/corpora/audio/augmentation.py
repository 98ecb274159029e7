"""SpecAugment (Park and others, 2019), without time warping."""

from dataclasses import dataclass

import numpy as np

from tfengine.data.ragged import Array
from tfengine.options import check_range


@dataclass(frozen=True, kw_only=True)
class SpecAugment:
    """Masks random ranges of frames and features. Widths are fractions of their axis, to suit any length."""

    time_masks: int = 2
    max_time_share: float = 0.1
    feature_masks: int = 2
    max_feature_share: float = 0.15

    def __post_init__(self) -> None:
        check_range(self, "time_masks", "feature_masks", least=0)
        check_range(self, "max_time_share", "max_feature_share", least=0, below=1)

    def apply(self, features: Array, random: np.random.Generator) -> Array:
        """Return `features` [time, features] with masked values replaced by their feature's mean over time."""
        frames = _sample_mask(features.shape[0], self.time_masks, self.max_time_share, random)
        bands = _sample_mask(features.shape[1], self.feature_masks, self.max_feature_share, random)
        return np.where(frames[:, None] | bands, features.mean(axis=0), features)


def _sample_mask(size: int, count: int, max_share: float, random: np.random.Generator) -> Array:
    """Return a boolean mask [size] with `count` random ranges, each at most `max_share` of the size."""
    masked = np.zeros(size, bool)
    for width_sample, start_sample in random.random((count, 2)).tolist():
        width = int(width_sample * (int(size * max_share) + 1))
        start = int(start_sample * (size - width + 1))
        masked[start : start + width] = True
    return masked
