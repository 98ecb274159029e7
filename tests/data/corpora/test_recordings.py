"""Decoding: against libsndfile where it reads a format, and else against the samples that were encoded."""

import io
import sys
import tracemalloc
from types import SimpleNamespace

import av
import numpy as np
import pytest
import soundfile

from tests.data.corpora.samples import encoded, sound
from tfengine.data.corpora.audio import compressed
from tfengine.data.corpora.audio.features import AudioFeatures
from tfengine.data.corpora.audio.recordings import Part, Recording
from tfengine.errors import DataError, UserError

RATE = 16000
WAVE = sound(1, 2.01, RATE)


def by_ffmpeg(samples, container, codec, *, to_pipe=False):
    """An encoder that writes to a pipe cannot go back to put the length into the header."""
    buffer = io.BytesIO()
    with av.open(SimpleNamespace(write=buffer.write) if to_pipe else buffer, "w", format=container) as output:
        stream = output.add_stream(codec, rate=RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None].astype("float32"), format="flt", layout="mono")
        frame.rate, frame.pts = RATE, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()


ENCODERS = {
    **{name: lambda x, name=name: encoded(x, RATE, name.upper()) for name in ("wav", "aiff", "flac", "ogg", "mp3")},
    "m4a": lambda x: by_ffmpeg(x, "ipod", "aac"),
    "alac": lambda x: by_ffmpeg(x, "ipod", "alac"),
    "opus": lambda x: by_ffmpeg(x, "ogg", "libopus"),
    "webm": lambda x: by_ffmpeg(x, "webm", "libopus"),
    "tagged mp3": lambda x: by_ffmpeg(x, "mp3", "libmp3lame") + b"TAG" + bytes(125),
    "piped mp3": lambda x: by_ffmpeg(x, "mp3", "libmp3lame", to_pipe=True),
    "piped flac": lambda x: by_ffmpeg(x, "flac", "flac", to_pipe=True),
    "piped webm": lambda x: by_ffmpeg(x, "webm", "libopus", to_pipe=True),
    "piped wav": lambda x: by_ffmpeg(x, "wav", "pcm_s16le", to_pipe=True),
}


def decoded(content):
    """At RATE, by dropping samples: the test signal lies far below half of that."""
    samples, rate = (recording := Recording("clip", content)).decode()
    assert recording.header() == (len(samples), rate)
    return samples[:: rate // RATE, 0]


def assert_holds(samples, wave):
    """But for the delay of a lossy encoder, which a stream does not state."""
    size = 2 * max(len(samples), len(wave))
    delay = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(wave, size).conj()).argmax()
    assert np.std(samples[delay:][: len(wave)] - wave) < 0.03


@pytest.mark.parametrize("name", ENCODERS)
def test_every_format_is_read_whole(name):
    samples = decoded(ENCODERS[name](WAVE))
    assert 0 <= len(samples) - len(WAVE) <= {"piped mp3": 2000, "tagged mp3": 50}.get(name, 0)
    assert_holds(samples, WAVE)


@pytest.mark.parametrize("format", ["FLAC", "OGG", "MP3"])
@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_the_samples_are_those_of_libsndfile(format, rate):
    for length in (2000, rate // 2, rate):
        content = encoded(np.sin(np.arange(length)[:, None] * [0.2, 0.1]) / 2, rate, format)
        expected = soundfile.read(io.BytesIO(content))[0]
        np.testing.assert_allclose(Recording("clip", content).decode()[0], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["mp3", "tagged mp3", "piped mp3", "ogg", "opus", "piped webm"])
def test_joined_streams_are_read_to_the_end(name):
    samples = decoded(ENCODERS[name](WAVE) + ENCODERS[name](second := sound(4, 1.0, RATE)))
    assert 0 <= len(samples) - len(WAVE) - len(second) < 0.3 * RATE
    assert_holds(samples, WAVE)
    assert_holds(samples, second[2000:])  # a tag at the seam takes the MP3 frame after it along


@pytest.mark.parametrize("name", ["wav", "aiff", "flac", "ogg", "mp3", "tagged mp3", "m4a", "opus", "webm"])
def test_a_file_that_is_cut_off_is_an_error(name):
    content = ENCODERS[name](sound(1, 4.0, RATE))
    with pytest.raises(DataError, match="half cannot be read as audio"):
        Recording("half", content[: len(content) * 2 // 3]).decode()


def test_what_cannot_be_read_whole_is_an_error():
    mp3 = ENCODERS["mp3"](WAVE)
    for content, cause in [
        (ENCODERS["flac"](WAVE) * 2, "joined with another"),
        (mp3 + encoded(WAVE, 8000, "MP3"), "differ in sample rate"),
        (mp3[:3000] + bytes(2000) + mp3[5000:], "damaged at"),
        (b"", "it is empty"),
        (b"no audio", "format is unknown"),
    ]:
        with pytest.raises(DataError, match=cause):
            Recording("clip", content).decode()


def test_a_playlist_opens_no_other_file(scratch):
    (scratch / "a.wav").write_bytes(encoded(WAVE))
    (scratch / "list.mp3").write_text("ffconcat version 1.0\nfile a.wav\n")
    with pytest.raises(DataError, match="format is unknown"):
        Recording("list.mp3").decode()


@pytest.mark.parametrize("name", ["wav", "flac", "ogg", "mp3", "piped mp3", "m4a", "webm", "ogg twice", "mp3 twice"])
def test_a_part_is_that_stretch_of_the_whole(name, monkeypatch):
    content = b"".join(
        ENCODERS[name.removesuffix(" twice")](sound(number, 15, RATE)) for number in range(1 + ("twice" in name))
    )
    whole, rate = Recording("talk", content).decode()
    recording = Recording("talk", content, seek_index=Recording("talk", content).make_index())
    positions, frames = [], compressed.CompressedDecoder._frames
    monkeypatch.setattr(compressed.CompressedDecoder, "_frames", lambda *a: positions.append(a[1]) or frames(*a))
    for start, duration in [(0, 1), (0.25, 0.5), (8.5, 0.75), (len(whole) // rate - 2, None)]:
        part = recording._replace(part=Part(start, duration))
        expected = whole[int(start * rate) :][: duration and int(duration * rate)]
        np.testing.assert_allclose(part.decode()[0], expected, atol=0.05 if name == "m4a" else 1e-4)  # AAC draws noise
        assert part.header() == (len(expected), rate)
    assert name in ("wav", "ogg twice") or positions[-1] > len(whole) - 7 * rate  # it did not begin at the start


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_memory_stays_near_the_size_of_the_samples(format, tmp_path):
    count = 4_000_000
    soundfile.write(path := str(tmp_path / "long"), np.zeros((count, 2), "int16"), RATE, format=format)
    tracemalloc.start()
    try:
        AudioFeatures({"features": "log_mel"}, augment=False).compute(Recording(path), "", lambda _: None)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.7 * 4 * count


@pytest.mark.parametrize(("library", "name"), [("soundfile", "wav"), ("av", "flac")])
def test_a_missing_library_gives_the_install_command(monkeypatch, library, name):
    content = ENCODERS[name](WAVE)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(UserError, match=rf'needs {library} .*pip install av soundfile soxr, .* "audio"'):
        Recording("clip", content).header()
