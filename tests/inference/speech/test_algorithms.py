"""Alignment, windows and words, against brute force and on signals whose times are known."""

import itertools
import tracemalloc

import numpy as np
import pytest
import soundfile

from tfengine.data.corpora.audio.recordings import Part, Recording
from tfengine.data.corpora.vocabularies.vocabulary import CharacterTargets, Utf8ByteTargets, Vocabulary
from tfengine.errors import DataError
from tfengine.inference.ctc.alignment import ANY_SOUND, Aligner, total_log_probability
from tfengine.inference.ctc.decoder import CtcDecoder
from tfengine.inference.speech.attention_times import first_frames
from tfengine.inference.speech.joining import append_window
from tfengine.inference.speech.sound import has_sound, runs_of
from tfengine.inference.speech.windows import Cutting, windows_of
from tfengine.inference.speech.words import Word, WordSplitter, fit_to_sound, leaves_out_speech, split_text


def random_log_probs(frames, classes, seed):
    return np.log(np.random.default_rng(seed).dirichlet([0.5] * classes, frames))


def paths_of(labels, frames, blank, merges_repeats):
    for path in itertools.product(range(blank + 1), repeat=frames):
        merged = [label for label, _ in itertools.groupby(path)] if merges_repeats else path
        if [label for label in merged if label != blank] == labels:
            yield path


@pytest.mark.parametrize("merges_repeats", [True, False])
@pytest.mark.parametrize("labels", [[], [1], [0, 0], [1, 0, 1], [1, 1, 0]])
def test_the_best_path_and_the_sum_of_all_equal_brute_force(labels, merges_repeats):
    for seed in range(5):
        log_probs = random_log_probs(6, 3, seed)
        scores = {path: log_probs[range(6), path].sum() for path in paths_of(labels, 6, 2, merges_repeats)}
        total = total_log_probability(log_probs, labels, merges_repeats=merges_repeats)
        assert total == pytest.approx(np.logaddexp.reduce(list(scores.values())))
        aligner = Aligner(labels, merges_repeats=merges_repeats)
        aligner.feed(log_probs[:2])
        aligner.feed(log_probs[2:])
        found, path = aligner.finish(), [2] * 6
        for label, first, last in zip(labels, found.first, found.last, strict=True):
            path[first : last + 1] = [label] * (last + 1 - first)
        assert tuple(path) == max(scores, key=scores.get)


def test_a_narrow_band_finds_the_path_of_the_whole_lattice():
    random = np.random.default_rng(0)
    labels = random.integers(0, 8, 300).tolist()
    path = [one for label in labels for one in [label] * random.integers(1, 3) + [8] * random.integers(1, 4)]
    logits = 6 * np.eye(9)[path] + random.normal(size=(len(path), 9))
    log_probs = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
    transcript = [*labels[:50], 1, 2, *labels[50:100], ANY_SOUND, *labels[104:200], *labels[205:]]
    results = []
    for limits in ({}, {"band": 80, "lag": 60}):
        aligner = Aligner(transcript, merges_repeats=True, **limits)
        aligner.feed(log_probs)
        results.append(aligner.finish())
    assert len(aligner._pending) == 0 and len(aligner._scores) == 80
    for whole, narrow in zip(*results, strict=True):
        np.testing.assert_array_equal(narrow, whole)


@pytest.mark.parametrize(("labels", "band"), [([0, 0, 0], 100), ([0, 1] * 20, 8)])
def test_too_many_labels_for_the_frames_are_refused(labels, band):
    aligner = Aligner(labels, merges_repeats=True, band=band)
    aligner.feed(random_log_probs(4, 3, 0))
    with pytest.raises(DataError, match="longer than the recording"):
        aligner.finish()


@pytest.mark.parametrize(("labels", "frames"), [(1, 3), (3, 3), (4, 8), (4, 2)])
def test_frames_are_dealt_out_as_by_brute_force(labels, frames):
    evidence = np.random.default_rng(frames).normal(size=(labels, frames))
    if frames >= labels:
        choices = itertools.combinations(range(1, frames), labels - 1)
    else:
        choices = itertools.combinations_with_replacement(range(frames + 1), labels - 1)

    def score(starts):
        return sum(row[a:b].sum() for row, a, b in zip(evidence, starts, [*starts[1:], frames], strict=True))

    assert score(first_frames(evidence).tolist()) == pytest.approx(max(score([0, *starts]) for starts in choices))


def bursts(seconds, rate, seed, pauses):
    random, parts = np.random.default_rng(seed), []
    while sum(map(len, parts)) < seconds * rate:
        parts += [random.normal(0, 0.2, int(rate * random.uniform(0.2, 9)))]
        parts += [random.normal(0, 0.001, int(rate * random.uniform(*pauses)))]
    return np.concatenate(parts)[: int(seconds * rate)].clip(-1, 1)


@pytest.mark.parametrize("cutting", [Cutting(6, True, False), Cutting(6, True, True), Cutting(1, False, False)])
@pytest.mark.parametrize(("name", "rate", "part"), [("a.wav", 22050, Part(3.3, 41.7)), ("a.mp3", 8000, Part())])
def test_windows_cover_a_recording_and_meet_in_pauses_or_overlap(tmp_path, cutting, name, rate, part):
    soundfile.write(tmp_path / name, bursts(50, rate, 0, (0, 2)), rate)
    recording = Recording(str(tmp_path / name), part=part)
    whole, windows = recording.decode()[0], list(windows_of(recording, cutting, mix_down=True))
    assert (windows[0].start, windows[-1].end) == pytest.approx((part.start, part.start + len(whole) / rate))
    for window in windows:
        first, stop = (round((time - part.start) * rate) for time in (window.start, window.end))
        np.testing.assert_array_equal(window.samples.values, whole[first:stop])
        assert 0.1 < window.end - window.start <= cutting.most_seconds + 1e-9
    overlaps = [one.end - following.start for one, following in itertools.pairwise(windows)]
    assert set(np.round(overlaps, 6)) == ({0, 1} if cutting.may_overlap else {0})
    if cutting.may_overlap:
        assert all(one.levels[-1] < -40 for one, overlap in zip(windows, overlaps, strict=False) if overlap < 0.5)


@pytest.mark.parametrize(("noise", "is_trimmed"), [(0, True), (0.002, True), (0.04, False)])
def test_long_pauses_are_set_apart_unless_they_may_hide_speech(tmp_path, noise, is_trimmed):
    gains = np.repeat(np.tile([0.2, noise], 10), np.tile([8000, 16000], 10))
    soundfile.write(tmp_path / "a.wav", gains * np.random.default_rng(0).normal(size=len(gains)), 8000)
    windows = list(windows_of(Recording(str(tmp_path / "a.wav")), Cutting(6, True, False, True), mix_down=True))
    assert [window.start for window in windows] == [0, *(window.end for window in windows[:-1])]
    heard = [(window.start, window.end) for window in windows if not window.is_pause]
    assert windows[-1].end == 30 and len(heard) == 10
    if is_trimmed:
        np.testing.assert_allclose(heard, [(max(3 * n - 0.15, 0), 3 * n + 1.15) for n in range(10)])
    else:
        assert len(windows) == 10


def test_memory_does_not_grow_with_the_length_and_no_limit_applies(tmp_path, monkeypatch):
    monkeypatch.setenv("TFENGINE_MAX_SEQ_LENGTH", "100000")
    peaks = []
    for seconds in (100, 600):
        soundfile.write(tmp_path / "a.wav", bursts(seconds, 8000, 1, (0.2, 1)), 8000)
        tracemalloc.start()
        windows = windows_of(Recording(str(tmp_path / "a.wav")), Cutting(10, True, True), mix_down=True)
        assert max(window.end for window in windows) == pytest.approx(seconds)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("texts", ["one", "a b c d e f g"])
def test_overlapping_windows_join_without_lost_or_doubled_words(texts):
    random = np.random.default_rng(0)
    for _ in range(100):
        borders = np.cumsum(random.uniform(0.2, 0.7, 60))
        spoken = [Word(random.choice(texts.split()), *pair, 1) for pair in itertools.pairwise(borders)]

        def heard(start, end, spoken=spoken):
            """Times are off by a little, and the words at the edges are wrong."""
            shifted = (w._replace(start=w.start + (x := random.uniform(-0.05, 0.05)), end=w.end + x) for w in spoken)
            within = [word for word in shifted if word.end > start and word.start < end]
            return [word if start < word.start and word.end < end else word._replace(text="?") for word in within]

        words = heard(-1, 12)
        append_window(words, heard(9, 99), 9, 12)
        assert [word.text for word in words] == [word.text for word in spoken]


def test_windows_that_agree_on_nothing_join_between_words():
    words = [Word("a", 0, 1.4, 1), Word("b", 1.4, 3, 1)]
    append_window(words, [Word("x", 1, 1.3, 1), Word("y", 1.5, 3.5, 1)], 1, 3)
    assert [word.text for word in words] == ["a", "y"]


def test_labels_are_grouped_into_words():
    letters = CharacterTargets(labels=[" ", "a", "b", ",", "</s>"], eos_label="</s>")
    assert WordSplitter(letters).split([0, 1, 2, 3, 0, 0, 2, 4]) == [("ab,", [1, 2], False), ("b", [6], False)]
    assert WordSplitter(Vocabulary(labels=["x", "yz"])).split([1, 0]) == [("yz", [0], False), ("x", [1], False)]
    found = WordSplitter(Utf8ByteTargets()).split(list("é 你好。".encode()))
    assert [(text, positions[0], attached) for text, positions, attached in found] == [
        ("é", 0, False),
        ("你", 3, False),
        ("好。", 6, True),
    ]
    assert [word.text for word in split_text("it's 3 個ok\u2014a--b-c")] == [
        "it's",
        "3",
        "個",
        "ok\u2014",
        "a--",
        "b-c",
    ]


def test_words_are_fitted_to_the_sound_and_missing_ones_are_noticed():
    sound = np.repeat([False, True, False, True, False], [50, 100, 100, 50, 50])
    words = [Word("a", 10.6, 10.7, 1), Word("b", 11.0, 12.55, 1), Word("c", 12.55, 13.4, 1)]
    fitted = fit_to_sound(words, sound, 10)
    np.testing.assert_allclose([word[1:3] for word in fitted], [(10.5, 11), (11, 11.5), (12.55 - 0.05, 13)])
    assert not leaves_out_speech(fitted, sound, 10) and leaves_out_speech(fitted[:2], sound, 10)


@pytest.mark.parametrize("merges_repeats", [True, False])
def test_an_n_best_list_sums_over_the_spellings_of_each_text(merges_repeats):
    log_probs, totals = random_log_probs(6, 3, 0), {}
    for path in itertools.product(range(3), repeat=6):
        merged = [label for label, _ in itertools.groupby(path)] if merges_repeats else path
        text = " ".join("".join(" a"[label] for label in merged if label != 2).split())
        totals[text] = np.logaddexp(totals.get(text, -np.inf), log_probs[range(6), path].sum())
    found = CtcDecoder(100, merges_repeats, space=0).decode(log_probs, 5)
    expected = dict(sorted(totals.items(), key=lambda pair: -pair[1])[:5])
    assert {"".join(" a"[label] for label in one.labels): one.score for one in found} == pytest.approx(expected)


def test_noise_may_hide_soft_sounds_so_a_short_dip_in_it_is_no_pause():
    for noise, pauses in ((-70, 2), (-35, 1)):
        levels = np.repeat([-15.0, noise, -15, noise, -15], [100, 30, 100, 90, 100])
        assert len(runs_of(~has_sound(levels), least=25)) == pauses
