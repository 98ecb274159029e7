"""RETURNN's `random_permute`: random changes of gain, speed, tempo and pitch."""

from dataclasses import dataclass

import numpy as np

from tfengine.data.corpora.audio.recordings import resample, resampled_length
from tfengine.data.corpora.audio.spectra import Framing, hann
from tfengine.data.ragged import Array
from tfengine.options import check_range

_SIZE, _STEP = 2048, 512


@dataclass(frozen=True, kw_only=True)
class Distortion:
    """The entries of `random_permute`. A switch is a probability, pitch is in semitones, and the rest are factors."""

    rnd_scale_lower: float = 0.8
    rnd_scale_upper: float = 1.0
    rnd_zoom_switch: float = 0.2
    rnd_zoom_lower: float = 0.9
    rnd_zoom_upper: float = 1.1
    rnd_zoom_order: int = 3
    rnd_stretch_switch: float = 0.2
    rnd_stretch_lower: float = 0.9
    rnd_stretch_upper: float = 1.2
    rnd_pitch_switch: float = 0.2
    rnd_pitch_lower: float = -1.0
    rnd_pitch_upper: float = 1.0

    def __post_init__(self) -> None:
        factors = ("rnd_zoom_lower", "rnd_zoom_upper", "rnd_stretch_lower", "rnd_stretch_upper")
        check_range(self, *factors, least=0.25, below=4)
        check_range(self, "rnd_pitch_lower", "rnd_pitch_upper", least=-24, below=24)
        check_range(self, "rnd_zoom_order", least=0, below=6)

    def apply(self, signal: Array, random: np.random.Generator) -> Array:
        """Return a randomly distorted copy of `signal` [samples]. Its length may change."""

        def between(lower: float, upper: float) -> float:
            return lower + (upper - lower) * random.random()

        signal = signal * between(self.rnd_scale_lower, self.rnd_scale_upper)
        if random.random() < self.rnd_zoom_switch:
            signal = self._zoom(signal, between(self.rnd_zoom_lower, self.rnd_zoom_upper))
        if random.random() < self.rnd_stretch_switch:
            signal = change_tempo(signal, between(self.rnd_stretch_lower, self.rnd_stretch_upper))
        if random.random() < self.rnd_pitch_switch:
            slower = change_tempo(signal, 2 ** (-between(self.rnd_pitch_lower, self.rnd_pitch_upper) / 12))
            signal = resample(slower, len(slower), len(signal))
        return signal

    def _zoom(self, signal: Array, factor: float) -> Array:
        """Resample to `factor` times the length: nearest sample for order 0, linear for 1, and with a filter above."""
        if self.rnd_zoom_order > 1:
            return resample(signal, 1, factor)
        positions = np.linspace(0, len(signal) - 1, resampled_length(len(signal), 1, factor))
        return np.interp(positions if self.rnd_zoom_order else positions.round(), np.arange(len(signal)), signal)


def change_tempo(signal: Array, factor: float) -> Array:
    """Return `signal` [samples] played `factor` times as fast at the same pitch, using a phase vocoder."""
    spectra = Framing(1, _SIZE, _SIZE, _STEP, center=True).transform(signal)
    fractions, frames = np.modf(np.arange(0, len(spectra), factor))
    spectra = np.pad(spectra, [(0, 2), (0, 0)])
    before, after = spectra[frames.astype(int)], spectra[frames.astype(int) + 1]
    magnitudes = abs(before) + fractions[:, None] * (abs(after) - abs(before))
    phase_steps = np.angle(after) - np.angle(before)
    phases = np.angle(spectra[0]) + np.cumsum(phase_steps, axis=0) - phase_steps

    window, length = hann(_SIZE, _SIZE), resampled_length(len(signal), factor, 1)
    total, weight = np.zeros((2, max(len(frames) * _STEP, length) + _SIZE))
    for number, piece in enumerate(np.fft.irfft(magnitudes * np.exp(1j * phases)) * window):
        total[number * _STEP :][:_SIZE] += piece
        weight[number * _STEP :][:_SIZE] += window**2
    return (total / np.maximum(weight, 1e-8))[_SIZE // 2 :][:length]
