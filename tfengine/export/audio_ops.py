"""Audio features as TensorFlow ops that ONNX has too, so that an export can start from samples.

They compute in float64, as the datasets do. In float32, the logarithm of a nearly empty band would be rounding noise.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfengine.backend import tf
from tfengine.data.corpora.audio import spectra
from tfengine.data.corpora.audio.features import VARIANCE_FLOOR, AudioFeatures
from tfengine.export.plain_graph import checked
from tfengine.tensor.tensor import Raw


def why_not_emitted(features: AudioFeatures) -> str | None:
    """Return which option keeps `emit_features` from computing these features, or None if it can."""
    options = features.options
    for name in ("features", "pre_process", "post_process"):
        if callable(getattr(options, name)):
            return f'"{name}" is a Python function'
    if options.num_channels:
        return '"num_channels" is set'
    return None if options.sample_rate else '"sample_rate" is not set'


def emit_features(features: AudioFeatures, samples: Raw, lengths: Raw) -> tuple[Raw, Raw]:
    """Compute float32 features [B, T, F] and their lengths [B] from samples [B, N] at the options' rate."""
    options = features.options
    signal, lengths = _prepare_signal(features, samples, lengths)
    values, counts = (signal[..., None], lengths) if options.features == "raw" else _spectral(features, signal, lengths)
    if options.with_delta:
        values = tf.concat([values, *_deltas(values, counts, options.with_delta)], -1)
    mask = _mask(counts, values)
    if options.norm_mean is not None:
        values -= _mean(values, mask) if features.mean is None else np.float64(features.mean)
    if options.norm_std_dev is not None:
        own = tf.maximum(tf.sqrt(_mean(tf.square(values - _mean(values, mask)), mask)), 0.01)
        values /= own if features.deviation is None else np.float64(features.deviation)
    if joined := options.join_frames:
        rows = (tf.shape(values)[1] + joined - 1) // joined
        values = _frames_at(values, tf.range(rows * joined)[None], counts)
        values = tf.reshape(values, [tf.size(counts), rows, features.shape[-1]])
        counts = (counts + joined - 1) // joined
    return tf.cast(values * _mask(counts, values), tf.float32), counts


def _mask(lengths: Raw, x: Raw) -> Raw:
    """Return 1 within `lengths` [B] along axis 1 of `x`, and 0 beyond, as [B, T] or [B, T, 1]."""
    mask = tf.sequence_mask(lengths, tf.shape(x)[1], tf.float64)
    return mask[..., None] if len(x.shape) == 3 else mask


def _mean(x: Raw, mask: Raw) -> Raw:
    """Return the mean over the valid positions of axis 1, which stays."""
    return tf.reduce_sum(x * mask, 1, keepdims=True) / tf.maximum(tf.reduce_sum(mask, 1, keepdims=True), 1)


def _frames_at(values: Raw, places: Raw, counts: Raw) -> Raw:
    """Return the frames [B, P, F] of `values` at `places` [B or 1, P]. Past its `counts`, a sequence's last repeats."""
    return tf.gather(values, tf.minimum(places, tf.maximum(counts - 1, 0)[:, None]), batch_dims=1)


def _prepare_signal(features: AudioFeatures, samples: Raw, lengths: Raw) -> tuple[Raw, Raw]:
    """Check, normalise and pad the samples. Returns the signal [B, N], with zeros as padding, and its lengths [B]."""
    options = features.options
    limit = features.max_samples(options.sample_rate or 0)
    is_outside = (lengths < 1) | (lengths > tf.shape(samples)[1])
    lengths = checked(lengths, is_outside, "audio_seq_lens has to lie between 1 and the number of samples")
    if options.max_duration:
        problem = f"a recording is longer than {options.max_duration:g} s. Split it into shorter parts."
        lengths = checked(lengths, lengths > limit, problem)
    signal = tf.cast(samples[:, : tf.reduce_max(lengths)], tf.float64)
    if options.preemphasis:
        signal -= options.preemphasis * tf.pad(signal, [[0, 0], [1, 0]])[:, :-1]
    mask = _mask(lengths, signal)
    signal *= mask
    if options.peak_normalization:
        signal /= tf.maximum(tf.reduce_max(tf.abs(signal), 1, keepdims=True), 1e-300)
    if options.standardize:
        signal = (signal - _mean(signal, mask)) * mask
        signal /= tf.sqrt(_mean(tf.square(signal), mask) + VARIANCE_FLOOR)
    if options.pad:
        return tf.pad(signal, [[0, 0], [0, limit]])[:, :limit], tf.zeros_like(lengths) + limit
    return signal, lengths


class _Windows(NamedTuple):
    """The windows [B, T, size] of a batch of signals, and which of them are no padding, [B, T, 1]."""

    samples: Raw
    mask: Raw
    framing: spectra.Framing

    def power(self) -> Raw:
        """Return the power spectrum [B, T, size // 2 + 1]. The transform is a matmul, which every runtime has."""
        size = self.framing.size
        basis = np.fft.rfft(np.diag(spectra.hann(self.framing.window, size)))
        return tf.square(self.samples @ basis.real) + tf.square(self.samples @ basis.imag)

    def mel_power(self, count: int, fmin: float = 0, fmax: float | None = None) -> Raw:
        rate, size = self.framing.rate, self.framing.size
        return self.power() @ spectra.mel_filters(rate, size, count, fmin, fmax or rate / 2)

    def decibels(self, power: Raw) -> Raw:
        """Return `power` [B, T, F] in decibels, clipped at 80 dB below each sequence's maximum."""
        levels = 10 * _log10(power * self.mask, 1e-10)
        return tf.maximum(levels, tf.reduce_max(levels, [1, 2], keepdims=True) - 80)


def _log10(x: Raw, floor: float) -> Raw:
    return tf.math.log(tf.maximum(x, floor)) / math.log(10)


def _log_mel_filterbank(windows: _Windows, count: int) -> Raw:
    return tf.math.log(tf.maximum(windows.mel_power(count), 1e-3))


def _db_mel_filterbank(windows: _Windows, count: int, *, min_amp: float, **band: float) -> Raw:
    return 20 * _log10(windows.mel_power(count, **band), min_amp)


def _mfcc(windows: _Windows, count: int, *, n_mels: int, **band: float) -> Raw:
    energy = tf.sqrt(tf.reduce_mean(tf.square(windows.samples), -1, keepdims=True))
    levels = windows.decibels(windows.mel_power(n_mels, **band))
    return tf.concat([energy, levels @ spectra.cepstral_basis(n_mels, count)], -1)


_KINDS: dict[str, Callable[..., Raw]] = {
    "log_mel": lambda windows, count, **band: tf.math.log(windows.mel_power(count, **band) + 1e-6),
    "log_mel_filterbank": _log_mel_filterbank,
    "log_log_mel_filterbank": lambda windows, count: windows.decibels(tf.square(_log_mel_filterbank(windows, count))),
    "db_mel_filterbank": _db_mel_filterbank,
    "mfcc": _mfcc,
    "whisper_log_mel": lambda windows, count: windows.decibels(windows.mel_power(count)) / 40 + 1,
    "linear_spectrogram": lambda windows, count: tf.sqrt(windows.power()[..., 1 : count + 1]),
}
"""The counterpart of each function in `spectra.KINDS`."""


def _spectral(features: AudioFeatures, signal: Raw, lengths: Raw) -> tuple[Raw, Raw]:
    """Return the spectral features [B, T, F] of `signal` [B, N], and their lengths [B]."""
    options, kind = features.options, str(features.options.features)
    framing = features.framing(options.sample_rate or 0)
    if kind == "whisper_log_mel":  # each signal is mirrored at its own ends
        period = tf.maximum(2 * (lengths[:, None] - 1), 1)
        places = tf.abs(tf.range(-framing.margin, tf.shape(signal)[1] + framing.margin)) % period
        padded = tf.gather(signal, tf.minimum(places, period - places), batch_dims=1)
        counts = tf.maximum(lengths // framing.step, 1)
    else:
        padded = tf.pad(signal, [[0, 0], [framing.margin, framing.margin]])
        spare = lengths + 2 * framing.margin - framing.size
        problem = f"a recording does not fill a window of {framing.size} samples"
        counts = checked(spare, spare < 0, problem) // framing.step + 1
    starts = tf.range(tf.reduce_max(counts)) * framing.step
    samples = tf.gather(padded, starts[:, None] + tf.range(framing.size), axis=1)
    extra = {**(spectra.KINDS[kind].__kwdefaults__ or {}), **(options.feature_options or {})}
    extra.pop("center", None)
    return _KINDS[kind](_Windows(samples, _mask(counts, samples), framing), options.num_filters, **extra), counts


def _deltas(values: Raw, counts: Raw, highest_order: int) -> list[Raw]:
    """Return the derivatives of `values` [B, T, F] of each order, as `spectra.derivative` gives them."""
    most = spectra.DELTA_WIDTH
    widths = tf.minimum(counts, most)
    centred = tf.maximum(tf.range(tf.shape(values)[1]) - widths[:, None] // 2, 0)
    starts = tf.minimum(centred, (counts - widths)[:, None])
    taps = [_frames_at(values, starts + offset, counts) for offset in range(most)]
    deltas = []
    for order in range(1, highest_order + 1):
        by_width = np.zeros((most + 1, most))
        for width in range(1, most + 1):
            by_width[width, :width] = spectra.derivative(np.eye(width), order)[0]
        weights = tf.gather(by_width, widths)[:, :, None, None]
        deltas.append(sum(tap * weights[:, offset] for offset, tap in enumerate(taps)))
    return deltas
