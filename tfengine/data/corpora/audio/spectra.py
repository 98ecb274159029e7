"""Spectral features, [frames, features], with the numbers that RETURNN gets from librosa.

A kind's keyword arguments are its `feature_options`.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tfengine.data.ragged import Array
from tfengine.errors import DataError

_DELTA_WIDTH = 9


class Framing(NamedTuple):
    """How a signal is cut into frames, in samples. `size` exceeds `window` where the transform is padded."""

    rate: int
    size: int
    window: int
    step: int
    center: bool

    def count(self, num_samples: int) -> int:
        spare = num_samples + 2 * (self.size // 2) * self.center - self.size
        if spare < 0:
            raise DataError(f'its {num_samples} samples do not fill a window of {self.size}. Set "center" to True.')
        return spare // self.step + 1

    def cut(self, signal: Array) -> Array:
        self.count(len(signal))
        return sliding_window_view(np.pad(signal, self.size // 2 * self.center), self.size)[:: self.step]

    def transform(self, signal: Array) -> Array:
        return np.fft.rfft(self.cut(signal) * hann(self.window, self.size))


@functools.cache
def hann(width: int, size: int) -> Array:
    """A periodic window in the middle of `size` samples."""
    left = (size - width) // 2
    return np.pad(np.hanning(width + 1)[:-1], (left, size - width - left))


@functools.cache
def mel_filters(rate: int, size: int, count: int, lowest: float, highest: float) -> Array:
    """Triangles of equal area, [bins, count], on Slaney's scale: linear up to 1 kHz, which is 15, then logarithmic."""
    growth = math.log(6.4) / 27
    first, last = (
        hertz * 0.015 if hertz < 1000 else 15 + math.log(hertz / 1000) / growth for hertz in (lowest, highest)
    )
    mels = np.linspace(first, last, count + 2)
    corners = np.where(mels < 15, mels / 0.015, 1000 * np.exp((mels - 15) * growth))
    bins = np.fft.rfftfreq(size, 1 / rate)
    triangles = [np.interp(bins, corners[i : i + 3], [0, 2 / (corners[i + 2] - corners[i]), 0]) for i in range(count)]
    return np.stack(triangles, axis=1)


def _mel_power(signal: Array, framing: Framing, count: int, fmin: float = 0, fmax: float | None = None) -> Array:
    spectrum = framing.transform(signal)
    filters = mel_filters(framing.rate, framing.size, count, fmin, fmax or framing.rate / 2)
    return (spectrum.real**2 + spectrum.imag**2) @ filters


def _decibels(power: Array) -> Array:
    """At most 80 dB below the recording's loudest value."""
    levels = 10 * np.log10(np.maximum(power, 1e-10))
    return np.maximum(levels, levels.max() - 80)


def log_mel(signal: Array, framing: Framing, count: int, *, fmin: float = 0, fmax: float | None = None) -> Array:
    """The floor is low enough to keep weak fricatives, which that of `log_mel_filterbank` cuts off."""
    return np.log(_mel_power(signal, framing, count, fmin, fmax) + 1e-6)


def log_mel_filterbank(signal: Array, framing: Framing, count: int) -> Array:
    return np.log(np.maximum(_mel_power(signal, framing, count), 1e-3))


def log_log_mel_filterbank(signal: Array, framing: Framing, count: int) -> Array:
    return _decibels(log_mel_filterbank(signal, framing, count) ** 2)


def db_mel_filterbank(
    signal: Array, framing: Framing, count: int, *, fmin: float = 0, fmax: float | None = None, min_amp: float = 1e-10
) -> Array:
    return 20 * np.log10(np.maximum(_mel_power(signal, framing, count, fmin, fmax), min_amp))


def mfcc(
    signal: Array, framing: Framing, count: int, *, n_mels: int = 128, fmin: float = 0, fmax: float | None = None
) -> Array:
    """Each frame's RMS energy takes the place of the first coefficient."""
    cosines = np.cos(np.outer(np.arange(n_mels) + 0.5, np.arange(1, count)) * np.pi / n_mels) * math.sqrt(2 / n_mels)
    energy = np.sqrt(np.mean(framing.cut(signal) ** 2, axis=1, keepdims=True))
    return np.hstack([energy, _decibels(_mel_power(signal, framing, n_mels, fmin, fmax)) @ cosines])


def linear_spectrogram(signal: Array, framing: Framing, count: int) -> Array:
    return np.abs(framing.transform(signal))[:, 1 : count + 1]


KINDS: dict[str, Callable[..., Array]] = {
    kind.__name__: kind
    for kind in (log_mel, log_mel_filterbank, log_log_mel_filterbank, db_mel_filterbank, mfcc, linear_spectrogram)
}


def derivative(features: Array, order: int) -> Array:
    """That of a polynomial of this order, fitted to the nine nearest frames."""
    width = min(_DELTA_WIDTH, len(features))
    if width <= order:
        return np.zeros_like(features)
    fit = np.linalg.pinv(np.vander(np.arange(width) - (width - 1) / 2, order + 1))
    inner = sliding_window_view(features, width, axis=0) @ (fit[0] * math.factorial(order))
    return inner[np.clip(np.arange(len(features)) - width // 2, 0, len(inner) - 1)]
