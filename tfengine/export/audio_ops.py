"""Log-mel features as TensorFlow ops, so that a SavedModel can start from samples."""

import numpy as np

from tfengine.backend import tf
from tfengine.data.corpora.audio import spectra
from tfengine.data.corpora.audio.features import AudioFeatures
from tfengine.tensor.tensor import Raw


def can_emit(features: AudioFeatures) -> bool:
    """Return whether `emit_features` supports these feature options."""
    options = features.options
    others = (options.with_delta, options.join_frames, options.num_channels, options.pre_process, options.post_process)
    return options.features in ("log_mel", "log_mel_filterbank") and bool(options.sample_rate) and not any(others)


def emit_features(features: AudioFeatures, samples: Raw, lengths: Raw) -> tuple[Raw, Raw]:
    """Compute features [B, T, F] and their lengths [B] from samples [B, N] at the options' rate, in float64."""
    options = features.options
    framing, extra = features.framing(options.sample_rate or 0), options.feature_options or {}
    signal = tf.cast(samples, tf.float64)
    if options.preemphasis:
        signal -= options.preemphasis * tf.pad(signal, [[0, 0], [1, 0]])[:, :-1]
    signal *= tf.sequence_mask(lengths, tf.shape(signal)[1], tf.float64)
    if options.peak_normalization:
        signal = tf.math.divide_no_nan(signal, tf.reduce_max(tf.abs(signal), 1, keepdims=True))
    margin = framing.size // 2 if framing.center else 0
    frames = tf.signal.frame(tf.pad(signal, [[0, 0], [margin, margin]]), framing.size, framing.step)
    counts = tf.maximum((lengths + 2 * margin - framing.size) // framing.step + 1, 0)
    power = tf.abs(tf.signal.rfft(frames * spectra.hann(framing.window, framing.size))) ** 2
    band = (extra.get("fmin", 0), extra.get("fmax") or framing.rate / 2)
    mel = power @ spectra.mel_filters(framing.rate, framing.size, options.num_filters, *band)
    values = tf.math.log(mel + 1e-6 if options.features == "log_mel" else tf.maximum(mel, 1e-3))
    mask = tf.sequence_mask(counts, tf.shape(values)[1], tf.float64)[..., None]

    def mean_of(x: Raw) -> Raw:
        return tf.math.divide_no_nan(tf.reduce_sum(x * mask, 1, keepdims=True), tf.reduce_sum(mask, 1, keepdims=True))

    if options.norm_mean is not None:
        values -= mean_of(values) if features.mean is None else np.float64(features.mean)
    if options.norm_std_dev is not None:
        own = tf.maximum(tf.sqrt(mean_of((values - mean_of(values)) ** 2)), 0.01)
        values /= own if features.deviation is None else np.float64(features.deviation)
    return tf.cast(values * mask, tf.float32), counts
