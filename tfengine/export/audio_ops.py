"""Audio features as TensorFlow ops, so that a SavedModel can start from samples."""

import numpy as np

from tfengine.backend import tf
from tfengine.data.corpora.audio import spectra
from tfengine.data.corpora.audio.features import VARIANCE_FLOOR, AudioFeatures
from tfengine.tensor.tensor import Raw

_KINDS = ("log_mel", "log_mel_filterbank", "whisper_log_mel", "raw")


def can_emit(features: AudioFeatures) -> bool:
    """Return whether `emit_features` supports these feature options."""
    options = features.options
    others = (options.with_delta, options.join_frames, options.num_channels, options.pre_process, options.post_process)
    return options.features in _KINDS and bool(options.sample_rate) and not any(others)


def emit_features(features: AudioFeatures, samples: Raw, lengths: Raw) -> tuple[Raw, Raw]:
    """Compute features [B, T, F] and their lengths [B] from samples [B, N] at the options' rate, in float64."""
    options = features.options
    signal, lengths = _prepare_signal(features, samples, lengths)
    if options.features == "raw":
        values, counts = signal[..., None], lengths
    elif options.features == "whisper_log_mel":
        values, counts = _whisper_log_mel(features, signal, lengths)
    else:
        values, counts = _log_mel(features, signal, lengths)
    mask = tf.sequence_mask(counts, tf.shape(values)[1], tf.float64)[..., None]
    if options.norm_mean is not None:
        values -= _mean(values, mask) if features.mean is None else np.float64(features.mean)
    if options.norm_std_dev is not None:
        own = tf.maximum(tf.sqrt(_mean((values - _mean(values, mask)) ** 2, mask)), 0.01)
        values /= own if features.deviation is None else np.float64(features.deviation)
    return tf.cast(values * mask, tf.float32), counts


def _mean(x: Raw, mask: Raw) -> Raw:
    """Return the mean over the valid positions of axis 1, which stays."""
    return tf.math.divide_no_nan(tf.reduce_sum(x * mask, 1, keepdims=True), tf.reduce_sum(mask, 1, keepdims=True))


def _prepare_signal(features: AudioFeatures, samples: Raw, lengths: Raw) -> tuple[Raw, Raw]:
    """Check, normalise and pad the samples. Returns the signal [B, N], with zeros as padding, and its lengths [B]."""
    options = features.options
    limit = features.max_samples(options.sample_rate or 0)
    if options.max_duration:
        message = f"a recording is longer than {options.max_duration:g} s. Split it into shorter parts."
        with tf.control_dependencies([tf.Assert(tf.reduce_all(lengths <= limit), [message])]):
            lengths = tf.identity(lengths)
    signal = tf.cast(samples, tf.float64)
    if options.preemphasis:
        signal -= options.preemphasis * tf.pad(signal, [[0, 0], [1, 0]])[:, :-1]
    mask = tf.sequence_mask(lengths, tf.shape(signal)[1], tf.float64)
    signal *= mask
    if options.peak_normalization:
        signal = tf.math.divide_no_nan(signal, tf.reduce_max(tf.abs(signal), 1, keepdims=True))
    if options.standardize:
        signal = (signal - _mean(signal, mask)) * mask
        signal *= tf.math.rsqrt(_mean(signal**2, mask) + VARIANCE_FLOOR)
    if options.pad:
        return tf.pad(signal, [[0, 0], [0, limit]])[:, :limit], tf.fill(tf.shape(lengths), limit)
    return signal, lengths


def _mel_power(features: AudioFeatures, padded: Raw) -> Raw:
    """Return the mel power [B, T, F] of each window that fits into the signal `padded` [B, N]."""
    options = features.options
    framing, extra = features.framing(options.sample_rate or 0), options.feature_options or {}
    frames = tf.signal.frame(padded, framing.size, framing.step)
    power = tf.abs(tf.signal.rfft(frames * spectra.hann(framing.window, framing.size))) ** 2
    band = (extra.get("fmin", 0), extra.get("fmax") or framing.rate / 2)
    return power @ spectra.mel_filters(framing.rate, framing.size, options.num_filters, *band)


def _log_mel(features: AudioFeatures, signal: Raw, lengths: Raw) -> tuple[Raw, Raw]:
    framing = features.framing(features.options.sample_rate or 0)
    mel = _mel_power(features, tf.pad(signal, [[0, 0], [framing.margin, framing.margin]]))
    counts = tf.maximum((lengths + 2 * framing.margin - framing.size) // framing.step + 1, 0)
    return tf.math.log(mel + 1e-6 if features.options.features == "log_mel" else tf.maximum(mel, 1e-3)), counts


def _whisper_log_mel(features: AudioFeatures, signal: Raw, lengths: Raw) -> tuple[Raw, Raw]:
    framing = features.framing(features.options.sample_rate or 0)
    # Each signal is mirrored at its own end.
    period = tf.maximum(2 * (lengths[:, None] - 1), 1)
    places = tf.range(-framing.margin, tf.shape(signal)[1] + framing.margin) % period
    mirrored = tf.gather(signal, tf.minimum(places, period - places), batch_dims=1)
    counts = tf.maximum(lengths // framing.step, 1)
    mel = _mel_power(features, mirrored)[:, : tf.reduce_max(counts)]
    mel *= tf.sequence_mask(counts, tf.shape(mel)[1], tf.float64)[..., None]
    levels = tf.math.log(tf.maximum(mel, 1e-10)) / np.log(10)
    return tf.maximum(levels, tf.reduce_max(levels, [1, 2], keepdims=True) - 8) / 4 + 1, counts
