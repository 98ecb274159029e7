"""Times, subtitles, long recordings and alignment, from the command line and from Python."""

import json
import re
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from praatio import textgrid

import tfengine
from tests.tone_model import AMPLITUDES, CONFIG, RATE, assert_times, record, speak
from tfengine.errors import UserError


@pytest.fixture
def tones(project):
    project.configure(base=CONFIG)
    return project


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("tones") / "config.py"
    path.write_text(CONFIG)
    with tfengine.load(path) as loaded:
        yield loaded


def random_text(count, pauses=0.0):
    random = np.random.default_rng(count)
    words = ["".join(random.choice(list("abc"), random.integers(1, 4))) for _ in range(count)]
    return " ".join(word + " |" * (random.random() < pauses) for word in words)


def test_words_have_their_times_and_a_doubtful_letter_lowers_the_confidence(model):
    samples, expected = speak("ab | | cc a")
    samples[20 * 80 : 27 * 80] = 0
    samples[27 * 80 : 28 * 80] *= 0.72  # the one frame of "b" lies between "a" and "b"
    found = model.predict((samples, RATE), details=True, nbest=3)
    assert_times(found["words"], expected)
    first, *others = (word["confidence"] for word in found["words"])
    assert 0.4 < first < 0.8 and min(others) > 0.99 and found["end"] == pytest.approx(len(samples) / RATE)
    texts, scores = zip(*((one["text"], one["score"]) for one in found["hypotheses"]), strict=True)
    assert len(set(texts)) == 3 and texts[0] == found["result"] and list(scores) == sorted(scores, reverse=True)


@pytest.mark.parametrize("pauses", [0, 0.2])
def test_a_long_recording_loses_and_doubles_no_word(model, pauses):
    samples, expected = speak(random_text(150, pauses), pause=3)
    found = model.predict((samples, RATE), details=True, window=3, nbest=2)
    assert_times(found["words"], expected)
    assert found["result"] == " ".join(word for word, _, _ in expected) == model.predict((samples, RATE))
    assert len(found["windows"]) > 10 and max(one["end"] - one["start"] for one in found["windows"]) < 3.001
    assert_times(model.align((samples, RATE), found["result"], window=3), expected)


def test_silence_has_no_words(model):
    for seconds in (1, 40):
        found = model.predict((np.zeros(seconds * RATE), RATE), details=True)
        assert (found["result"], found["words"]) == ("", [])


def test_a_transcript_keeps_its_spelling_and_may_have_words_that_the_model_lacks(model, caplog):
    samples, spoken = speak("ab ca | bb cab a c")
    written = ["\u201cAb", "Çà,", "42", "c.a.b.", "a-c!"]
    found = model.align((samples, RATE), "\u201cAb Çà, \u2014 42\nc.a.b. a-c!")
    spans = [*(word[1:] for word in spoken[:4]), (spoken[4][1], spoken[5][2])]
    assert_times(found, [(word, *span) for word, span in zip(written, spans, strict=True)])
    assert found[2]["confidence"] == 0 and found[0]["confidence"] > 0.99
    both = model.align((samples, RATE), "ab ca/bb cab & c")
    assert_times(both[1:4:2], [("ca/bb", spoken[1][1], spoken[2][2]), ("&", *spoken[4][1:])])
    wrong = model.align((samples, RATE), "ab cb bb cab a c")
    assert wrong[1]["confidence"] < 0.01 < wrong[0]["confidence"]
    for text, message in [("ab " * 200, "longer than the recording"), ("...", "no words"), ("w x y z", "spell no")]:
        with pytest.raises(UserError, match=message):
            model.align((samples, RATE), text)


def cues_of(path):
    """Read subtitles with FFmpeg."""
    with av.open(path) as file:
        packets = [packet for packet in file.demux() if packet.size]
        return [
            (bytes(p).decode(), float(p.pts * p.time_base), float((p.pts + p.duration) * p.time_base)) for p in packets
        ]


@pytest.mark.parametrize(("ending", "escaped"), [("srt", "\u2039a"), ("vtt", "&lt;a")])
def test_subtitles_are_short_and_in_time_and_hold_no_markup(tones, ending, escaped):
    words = record("a.wav", f"<a b | {random_text(60)}")
    tones.run("predict", "a.wav", "-o", f"a.{ending}")
    cues = cues_of(f"a.{ending}")
    assert cues[0][0] == f"{escaped} b" and cues[0][1:] == pytest.approx((0.1, 1.1), abs=0.02)
    assert " ".join(text for text, _, _ in cues[1:]).split() == [word for word, _, _ in words[2:]]
    assert cues[1][1] == pytest.approx(words[2][1], abs=0.02)
    for (text, start, end), following in zip(cues, [*cues[1:], ("", 99, 99)], strict=True):
        assert start < end <= min(start + 7, following[1]) and re.fullmatch(r".{1,42}(\n.{1,42})?", text)


def test_a_manifest_is_aligned_as_ctm_and_textgrid_with_the_times_of_its_files(tones):
    Path("x").mkdir()
    first, second = record("x/a b.wav", "ab c | ba"), speak("cc")
    soundfile.write("two.wav", np.stack([second[0], second[0] * AMPLITUDES["a"] / AMPLITUDES["c"]], 1), RATE)
    rows = ["x/a b.wav,ba,1.2,1.8,", 'two.wav,"""cc""",,,0', "gone.wav,a,,,", "two.wav,aa,,,1", "x/a b.wav,ab c,0,1,"]
    Path("rows.csv").write_text("\n".join(["file,transcript,start,end,channel", *rows]))
    outcome = tones.attempt("align", "config.py", "rows.csv")
    assert outcome.code == 1 and "rows.csv:4: there is no audio file gone.wav" in outcome.err
    lines = [line.split() for line in outcome.out.splitlines()]
    assert [line[:2] for line in lines] == [["two", "1"], ["two", "2"], *[["x/a_b", "1"]] * 3]
    found = [{"word": word, "start": float(a), "end": float(a) + float(b)} for _, _, a, b, word, _ in lines]
    assert_times(found, [('"cc"', *second[1][0][1:]), ("aa", *second[1][0][1:]), *first])

    assert "Name a folder" in tones.error("align", "rows.csv", "--format", "textgrid")
    assert tones.attempt("align", "config.py", "rows.csv", "--format", "TextGrid", "-o", "grids").code == 1
    one, two = (textgrid.openTextgrid(f"grids/{name}.TextGrid", False, "error") for name in ("x/a b", "two"))
    assert_times([{"word": c, "start": a, "end": b} for a, b, c in one.getTier("words").entries], first)
    assert [tier.entries[0].label for tier in two.tiers] == ['"cc"', "aa"]
    assert "exists" in tones.error("align", "rows.csv", "--format", "textgrid", "-o", "grids")


def test_a_folder_is_aligned_with_the_texts_beside_its_recordings(tones):
    Path("x").mkdir()
    words = record("x/a.wav", "ab c")
    Path("x/a.lab").write_text("ab\r\nc\r\n", "utf-16")
    assert_times(json.loads(tones.run("align", "x", "--json").out)["words"], words)
    Path("x/wav.scp").write_text("call.1 x/a.wav\n")
    Path("x/text").write_text("call.1 ab c\n")
    assert tones.run("align", "x").out.split()[::6] == ["call.1", "call.1"]


def test_what_has_no_times_is_refused(project, use):
    use("words")
    assert "srt needs the times of words" in project.error("predict", "ab", "--format", "srt")
    assert "--window: is for models that turn a recording" in project.error("predict", "ab", "--window", 5)
    assert "aligning needs a CTC model" in project.error("align", "train.csv")
