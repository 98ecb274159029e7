"""Compute spectral features that match those which RETURNN gets from librosa, and Whisper's.

Each function in `KINDS` takes a signal [samples] and returns [frames, count]. Its keyword arguments are the
`feature_options`.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tfengine.data.ragged import Array
from tfengine.errors import DataError

DELTA_WIDTH = 9
_BLOCK_FRAMES = 1024


class Framing(NamedTuple):
    """How a signal is cut into frames, in samples. `size` exceeds `window` where the transform is padded."""

    rate: int
    size: int
    window: int
    step: int
    center: bool

    @property
    def margin(self) -> int:
        """The number of zeros that pad each end of the signal."""
        return self.size // 2 if self.center else 0

    def count(self, num_samples: int) -> int:
        """Return the number of frames in a signal."""
        spare = num_samples + 2 * self.margin - self.size
        if spare < 0:
            raise DataError(f'its {num_samples} samples do not fill a window of {self.size}. Set "center" to True.')
        return spare // self.step + 1

    def map(self, signal: Array, function: Callable[[Array], Array]) -> Array:
        """Apply a function of float64 [frames, size] to all frames, in blocks to save memory. Returns [frames, n]."""
        count, margin, result = self.count(len(signal)), self.margin, np.empty(0)
        for first in range(0, count, _BLOCK_FRAMES):
            start = first * self.step - margin
            padded = np.zeros((min(_BLOCK_FRAMES, count - first) - 1) * self.step + self.size)
            inside = signal[max(start, 0) : max(start + len(padded), 0)]
            padded[max(-start, 0) :][: len(inside)] = inside
            values = function(sliding_window_view(padded, self.size)[:: self.step])
            if first == 0:
                result = np.empty((count, values.shape[1]), values.dtype)
            result[first : first + len(values)] = values
        return result

    def spectrum(self, frames: Array) -> Array:
        """Return the complex spectrum [frames, size // 2 + 1] of `frames` [frames, size] under a Hann window."""
        return np.fft.rfft(frames * hann(self.window, self.size))

    def transform(self, signal: Array) -> Array:
        """Return the short-time Fourier transform [frames, size // 2 + 1] of a signal."""
        return self.map(signal, self.spectrum)


@functools.cache
def hann(width: int, size: int) -> Array:
    """Return a periodic Hann window of `width`, centred in `size` samples."""
    left = (size - width) // 2
    return np.pad(np.hanning(width + 1)[:-1], (left, size - width - left))


@functools.cache
def mel_filters(rate: int, size: int, count: int, lowest: float, highest: float) -> Array:
    """Return triangular mel filters of equal area, [size // 2 + 1, count].

    They use Slaney's scale, which is linear up to 1 kHz (15 mel) and logarithmic above.
    """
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
    filters = mel_filters(framing.rate, framing.size, count, fmin, fmax or framing.rate / 2)

    def power(frames: Array) -> Array:
        spectrum = framing.spectrum(frames)
        return (spectrum.real**2 + spectrum.imag**2) @ filters

    return framing.map(signal, power)


def _decibels(power: Array) -> Array:
    """Convert `power` to decibels in place, clipped at 80 dB below its maximum."""
    levels = np.log10(np.maximum(power, 1e-10, out=power), out=power)
    levels *= 10
    return np.maximum(levels, levels.max() - 80, out=levels)


def log_mel(signal: Array, framing: Framing, count: int, *, fmin: float = 0, fmax: float | None = None) -> Array:
    """Return log(mel power + 1e-6). That floor keeps weak fricatives, which `log_mel_filterbank` cuts off."""
    return np.log(_mel_power(signal, framing, count, fmin, fmax) + 1e-6)


def log_mel_filterbank(signal: Array, framing: Framing, count: int) -> Array:
    return np.log(np.maximum(_mel_power(signal, framing, count), 1e-3))


def log_log_mel_filterbank(signal: Array, framing: Framing, count: int) -> Array:
    return _decibels(log_mel_filterbank(signal, framing, count) ** 2)


def db_mel_filterbank(
    signal: Array, framing: Framing, count: int, *, fmin: float = 0, fmax: float | None = None, min_amp: float = 1e-10
) -> Array:
    return 20 * np.log10(np.maximum(_mel_power(signal, framing, count, fmin, fmax), min_amp))


def cepstral_basis(n_mels: int, count: int) -> Array:
    """Return the orthonormal cosine transform without its first column, [n_mels, count - 1]."""
    return np.cos(np.outer(np.arange(n_mels) + 0.5, np.arange(1, count)) * np.pi / n_mels) * math.sqrt(2 / n_mels)


def mfcc(
    signal: Array, framing: Framing, count: int, *, n_mels: int = 128, fmin: float = 0, fmax: float | None = None
) -> Array:
    """Return mel-frequency cepstral coefficients, with each frame's RMS energy in place of the first."""
    energy = framing.map(signal, lambda frames: np.sqrt(np.mean(frames**2, axis=1, keepdims=True)))
    levels = _decibels(_mel_power(signal, framing, n_mels, fmin, fmax))
    return np.hstack([energy, levels @ cepstral_basis(n_mels, count)])


def linear_spectrogram(signal: Array, framing: Framing, count: int) -> Array:
    return framing.map(signal, lambda frames: np.abs(framing.spectrum(frames)[:, 1 : count + 1]))


def whisper_log_mel(signal: Array, framing: Framing, count: int) -> Array:
    """Return mel power in decibels, clipped at 80 dB below its maximum, and scaled to about -1 to 1.

    The signal is mirrored at its ends, and there is one frame for each whole step.
    """
    mirrored = np.pad(signal, framing.margin, mode="reflect")
    power = _mel_power(mirrored, framing._replace(center=False), count)[: whole_steps(len(signal), framing)]
    return _decibels(power) / 40 + 1


def whole_steps(num_samples: int, framing: Framing) -> int:
    """Return the number of frames of `whisper_log_mel`."""
    return max(num_samples // framing.step, 1)


_MEL_KINDS = (log_mel, log_mel_filterbank, log_log_mel_filterbank, db_mel_filterbank, mfcc, whisper_log_mel)
KINDS: dict[str, Callable[..., Array]] = {kind.__name__: kind for kind in (*_MEL_KINDS, linear_spectrogram)}


def derivative(features: Array, order: int) -> Array:
    """Return the deltas of `features` [time, n]: the derivative of a polynomial fitted to the nine nearest frames."""
    width = min(DELTA_WIDTH, len(features))
    if width <= order:
        return np.zeros_like(features)
    fit = np.linalg.pinv(np.vander(np.arange(width) - (width - 1) / 2, order + 1))
    inner = sliding_window_view(features, width, axis=0) @ (fit[0] * math.factorial(order))
    return inner[np.clip(np.arange(len(features)) - width // 2, 0, len(inner) - 1)]
