import numpy as np
import pytest

from tests.data.corpora.samples import encoded, sound
from tfengine.data.corpora.audio.features import AudioFeatures
from tfengine.data.corpora.audio.recordings import Recording
from tfengine.data.corpora.audio.spectra import derivative
from tfengine.data.corpora.manifest.columns import AUDIO_DEFAULTS
from tfengine.errors import DataError, OptionError


def compute(samples, rate=8000, *, format="WAV", seed=0, **options):
    features, recording = AudioFeatures(options, augment=True), Recording("clip", encoded(samples, rate, format))

    def random(tag):
        return np.random.default_rng(seed)

    values = features.compute(recording, "tag", random)
    assert len(values) == features.num_frames(recording.header(), features.perturbation("tag", random))
    return values


def tone(hertz, rate, seconds=1.0):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


def pitch(raw, rate):
    return np.abs(np.fft.rfft(raw[:, 0])).argmax() * rate / len(raw)


@pytest.mark.parametrize(("format", "rate"), [("WAV", 8000), ("FLAC", 44100), ("OGG", 22050), ("MP3", 48000)])
def test_resamples_and_mixes_down(format, rate):
    both = tone(700, rate) / 2
    stereo = np.stack([both + tone(2000, rate), both - tone(2000, rate)], axis=1)
    raw = compute(stereo, rate, format=format, features="raw", sample_rate=16000)
    assert raw.shape == (16000, 1)
    assert pitch(raw, 16000) == 700


@pytest.mark.parametrize("speed", [0.8, 1.25])
def test_speed_changes_length_and_pitch(speed):
    raw = compute(tone(800, 8000), features="raw", speed_perturbation=[speed])
    assert len(raw) == 8000 / speed
    assert pitch(raw, 8000) == 800 * speed


@pytest.mark.parametrize(
    ("change", "amount", "order", "length", "hertz"),
    [
        ("zoom", 1.25, 0, 10000, 640),
        ("zoom", 1.25, 1, 10000, 640),
        ("zoom", 0.8, 3, 6400, 1000),
        ("stretch", 1.25, 3, 6400, 800),
        ("pitch", 12, 3, 8000, 1600),
    ],
)
def test_random_permute_changes_one_thing_at_a_time(change, amount, order, length, hertz):
    options = {f"rnd_{name}_switch": float(name == change) for name in ("zoom", "stretch", "pitch")}
    options |= {f"rnd_{change}_lower": amount, f"rnd_{change}_upper": amount, "rnd_zoom_order": order}
    features = AudioFeatures({"features": "raw", "random_permute": options}, augment=True)
    raw = features.compute(Recording("clip", encoded(tone(800, 8000))), "tag", lambda tag: np.random.default_rng(0))
    assert (len(raw), pitch(raw, 8000)) == (length, hertz)
    assert 0.5 < raw[2000:-2000].max() < 1.05


def test_every_speed_is_sampled():
    lengths = {len(compute(tone(800, 8000), features="raw", speed_perturbation=True, seed=seed)) for seed in range(12)}
    assert lengths == {8889, 8000, 7273}


def test_log_mel_has_the_filters_of_returnn_and_a_lower_floor():
    ours, theirs = (compute(sound(3), features=kind) for kind in ("log_mel", "log_mel_filterbank"))
    np.testing.assert_allclose(np.maximum(ours, np.log(1e-3)), theirs, atol=2e-3)
    assert ours.min() < theirs.min() - 1


@pytest.mark.parametrize("samples", [np.zeros(500), np.ones(1) / 2])
def test_silence_and_single_samples_give_finite_features(samples):
    assert np.isfinite(
        compute(samples, **AUDIO_DEFAULTS, norm_std_dev="per_seq", with_delta=2, spec_augment=True)
    ).all()


def test_derivatives_of_a_short_parabola():
    np.testing.assert_allclose(derivative(3 * np.arange(5.0)[:, None] ** 2, 2), np.full((5, 1), 6))


def test_spec_augment_masks_whole_frames_and_bands_within_limits():
    options = {"features": "log_mel", "norm_mean": "per_seq"}
    plain, widths = compute(sound(1, 0.995), **options), set()
    masks = {"time_masks": 1, "max_time_share": 0.05, "feature_masks": 1, "max_feature_share": 0.1}
    for seed in range(40):
        masked = compute(sound(1, 0.995), **options, spec_augment=masks, seed=seed)
        changed = masked != plain
        frames, bands = changed.all(axis=1), changed.all(axis=0)
        np.testing.assert_array_equal(changed, frames[:, None] | bands)
        np.testing.assert_allclose(masked[changed], 0, atol=1e-6)
        widths.add((frames.sum(), bands.sum()))
    assert {time for time, _ in widths} == set(range(6))
    assert {band for _, band in widths} == set(range(5))


def test_a_recording_beyond_max_duration_is_refused_and_none_is_stretched_beyond_it():
    options = {"features": "raw", "max_duration": 1}
    with pytest.raises(DataError, match=r"lasts 1\.01 s, but the model takes at most 1 s"):
        compute(tone(700, 8000, 1.01), **options)
    assert len(compute(tone(700, 8000, 0.9), speed_perturbation=[0.8], **options)) == 7200
    assert len(compute(tone(700, 8000, 0.8), speed_perturbation=[0.8], **options)) == 8000


def test_only_training_leaves_its_share_of_recordings_unpadded():
    options = {"features": "whisper_log_mel", "max_duration": 1, "pad": True, "unpadded_share": 0.75}
    lengths = [len(compute(tone(700, 8000, 0.2), seed=seed, **options)) for seed in range(80)]
    assert set(lengths) == {20, 100}
    assert 50 <= lengths.count(20) <= 70
    assert not AudioFeatures(options, augment=False).perturbation("tag", None).skips_padding


def test_spec_augment_masks_the_recording_rather_than_its_padding():
    options = {"features": "whisper_log_mel", "max_duration": 2, "pad": True}
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 4000)
    changed = (compute(noise, spec_augment=True, **options) != compute(noise, **options)).any(1)
    assert changed[:50].any()
    assert not changed[50:].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "mfc"}, 'Did you mean "mfcc"'),
        ({"features": "raw_ogg"}, "unknown or unsupported"),
        ({"features": "raw", "spec_augment": True}, "does not apply"),
        ({"features": "log_mel_filterbank", "feature_options": {"n_mels": 3}}, '"n_mels" does not apply'),
        ({"feature_options": {"fmin": 5000}, "sample_rate": 8000}, "must lie below"),
        ({"spec_augment": {"time_mask": 1}}, 'Did you mean "time_masks"'),
        ({"window_len": 25}, "below 5"),
        ({"norm_mean": [1, 2]}, "needs 40"),
        ({"norm_std_dev": 0}, "holds a zero"),
        ({"pad": True}, 'needs a "max_duration"'),
        ({"max_duration": 1, "unpadded_share": 0.5}, 'needs "pad"'),
        ({"max_duration": 1, "random_permute": True}, "may stretch"),
        ({"features": "whisper_log_mel", "feature_options": {"center": False}}, "takes none"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(OptionError, match=message):
        AudioFeatures(options, augment=False)
