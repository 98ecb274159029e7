"""The features that an export computes from a padded batch of samples, against the datasets' own."""

import numpy as np
import onnxruntime
import pytest
import soundfile
import tensorflow as tf

from tests.networks import assert_close
from tfengine.data.corpora.audio import spectra
from tfengine.data.corpora.audio.features import AudioFeatures
from tfengine.data.corpora.audio.recordings import Recording
from tfengine.export.audio_ops import emit_features
from tfengine.export.onnx_conversion import convert

OPTIONS = [
    {"features": "whisper_log_mel", "peak_normalization": False},
    {"features": "whisper_log_mel", "max_duration": 0.25, "pad": True},
    {"features": "raw", "peak_normalization": False, "standardize": True},
    {"features": "log_mel", "feature_options": {"fmin": 60, "fmax": 3000}, "norm_mean": -7, "join_frames": 3},
    {"features": "log_mel_filterbank", "preemphasis": 0.97, "norm_mean": "per_seq", "norm_std_dev": "per_seq"},
    {"features": "mfcc", "num_feature_filters": 13, "with_delta": 2},
    {"features": "log_log_mel_filterbank", "window_len": 0.0251},
    {"features": "db_mel_filterbank", "feature_options": {"center": False, "min_amp": 1e-5}, "window_len": 0.005},
    {"features": "linear_spectrogram", "num_feature_filters": 256},
]
FEATURES = [AudioFeatures({"sample_rate": 16000, **options}, augment=False) for options in OPTIONS]


@pytest.fixture(scope="module")
def runtimes():
    """By runtime, a function from samples and their lengths to the values and the lengths of all `FEATURES`."""
    with tf.Graph().as_default() as graph:
        inputs = [tf.compat.v1.placeholder(tf.float32, [None, None]), tf.compat.v1.placeholder(tf.int32, [None])]
        outputs = [tf.identity(raw) for features in FEATURES for raw in emit_features(features, *inputs)]
    fed, fetched = ([raw.name for raw in raws] for raws in (inputs, outputs))
    onnx = onnxruntime.InferenceSession(convert(graph.as_graph_def(), fed, fetched, None).SerializeToString())
    with tf.compat.v1.Session(graph=graph) as session:
        yield {
            name: lambda *given, runtime=runtime: runtime.run(fetched, dict(zip(fed, given, strict=True)))
            for name, runtime in {"tensorflow": session, "onnx": onnx}.items()
        }


@pytest.mark.parametrize("runtime", ["tensorflow", "onnx"])
def test_ops_equal_the_datasets_features(runtimes, runtime, tmp_path):
    assert {options["features"] for options in OPTIONS} == {*spectra.KINDS, "raw"}
    random, lengths = np.random.default_rng(0), np.array([3200, 1111, 170, 90, 500], np.int32)
    signals = [(random.normal(0.1, 0.2, n) * np.geomspace(1, 1e-5, n)).astype("f") for n in lengths]
    signals[-1][:] = 0
    found = runtimes[runtime](np.stack([np.pad(x, (0, 3300 - len(x)), constant_values=9) for x in signals]), lengths)
    for row, signal in enumerate(signals):
        soundfile.write(tmp_path / "a.wav", signal, 16000, "FLOAT")
        for features, values, counts in zip(FEATURES, found[::2], found[1::2], strict=True):
            expected = features.compute(Recording(str(tmp_path / "a.wav")), "", lambda _: None)
            assert_close(values[row, : counts[row]], expected, 1e-4)
            assert values.shape[1] == counts.max() and not values[row, counts[row] :].any()


@pytest.mark.parametrize("runtime", ["tensorflow", "onnx"])
@pytest.mark.parametrize(
    ("size", "length", "message"),
    [(4001, 4001, "longer.than.0.25.s"), (500, 501, "audio_seq_lens.has.to"), (79, 79, "not.fill.a.window")],
)
def test_ops_refuse_a_recording_that_the_datasets_refuse(runtimes, runtime, size, length, message):
    with pytest.raises(Exception, match=message):
        runtimes[runtime](np.zeros((1, size), "f"), np.array([length], np.int32))
