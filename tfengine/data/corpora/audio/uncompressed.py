"""Read WAV and similar formats with libsndfile, which can seek to any sample without decoding."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from tfengine.data.corpora.audio.decoder import AudioIndex, BrokenAudioError, Decoder, audio_library
from tfengine.data.ragged import Array

MARKS = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"NIST", b".snd", b"caff")
"""The first bytes of such files."""

_UNKNOWN_SIZE = 0x7FFF0000  # a program that writes WAV to a pipe claims at least this many bytes
_BLOCK = 2**18


class UncompressedDecoder(Decoder):
    """Reads the samples of an open `soundfile.SoundFile`."""

    stated_length: int

    def __init__(self, file: Any) -> None:
        self._file, self.channels, self.stated_length = file, file.channels, file.frames
        self.rate = self.original_rate = file.samplerate

    def blocks(self, first: int = 0, index: AudioIndex | None = None) -> Iterator[Array]:
        if first:
            self._file.seek(first)
        while len(block := self._file.read(min(_BLOCK, self.stated_length - first), "float32", always_2d=True)):
            yield block
            first += len(block)

    def index(self, enough: float = math.inf) -> AudioIndex:
        return AudioIndex(self.stated_length)


@contextmanager
def open_uncompressed(source: str | IO[bytes]) -> Iterator[UncompressedDecoder]:
    """Open a decoder, and turn libsndfile's errors into `BrokenAudioError`."""
    soundfile = audio_library("soundfile")
    try:
        with soundfile.SoundFile(source) as file:
            _check_not_truncated(file)
            yield UncompressedDecoder(file)
    except soundfile.LibsndfileError as error:
        raise BrokenAudioError(error.error_string.removeprefix("Error : ").rstrip(".")) from None
    except TypeError:  # soundfile wants to be told the format of a .raw file
        raise BrokenAudioError("its name ends in .raw") from None


def _check_not_truncated(file: Any) -> None:
    """Raise a `BrokenAudioError` for a truncated file. libsndfile reads it as a shorter one, and only logs that."""
    size = re.search(r"^ ?(?:data|SSND) : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
    if size and int(size[2]) < int(size[1]) < _UNKNOWN_SIZE:
        raise BrokenAudioError("it is cut off")


def checked_ogg_rate(source: str | IO[bytes]) -> int | None:
    """Return an Ogg file's sample rate before encoding, and raise if it is truncated. FFmpeg reports neither."""
    soundfile = audio_library("soundfile")
    try:
        header = soundfile.info(source)
    except soundfile.LibsndfileError:  # it lacks some of Ogg's codecs
        return None
    if "lacks an end-of-stream bit" in header.extra_info and "Junk after" in header.extra_info:
        raise BrokenAudioError("it is cut off")
    return header.samplerate
