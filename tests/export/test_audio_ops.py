"""The features that a SavedModel computes from a padded batch of samples, against the datasets' own."""

import numpy as np
import pytest
import tensorflow as tf

from tests.networks import assert_close
from tfengine.data.corpora.audio.features import AudioFeatures
from tfengine.export.audio_ops import can_emit, emit_features
from tfengine.inference.raw_inputs import _recording_from_samples


def emitted(features, signals):
    lengths = np.array(list(map(len, signals)), np.int32)
    batch = np.stack([np.pad(signal, (0, lengths.max() - len(signal)), constant_values=9) for signal in signals])
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        return session.run(emit_features(features, tf.constant(batch), tf.constant(lengths)))


@pytest.mark.parametrize(
    "options",
    [
        {"features": "whisper_log_mel", "peak_normalization": False},
        {"features": "whisper_log_mel", "max_duration": 0.2, "pad": True},
        {"features": "raw", "peak_normalization": False, "standardize": True},
        {"features": "log_mel", "norm_mean": "per_seq", "max_duration": 0.25, "pad": True},
    ],
)
def test_ops_equal_the_datasets_features(options):
    features, random = AudioFeatures({"sample_rate": 16000, **options}, augment=False), np.random.default_rng(0)
    signals = [(random.normal(0.1, 0.2, n) * np.geomspace(1, 1e-5, n)).astype("f") for n in (3200, 1111, 90)]
    assert can_emit(features)
    for signal, values, count in zip(signals, *emitted(features, signals), strict=True):
        assert_close(values[:count], features.compute(_recording_from_samples((signal, 16000)), "", lambda _: None))


def test_ops_refuse_a_recording_beyond_max_duration():
    features = AudioFeatures({"sample_rate": 16000, "features": "raw", "max_duration": 0.1, "pad": True}, augment=False)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"longer than 0\.1 s"):
        emitted(features, [np.zeros(1601, "f")])
