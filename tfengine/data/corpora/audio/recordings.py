"""Read an audio file or a part of one, and resample it."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np

from tfengine.data.corpora.audio.compressed import open_compressed
from tfengine.data.corpora.audio.decoder import BrokenAudioError, Decoder, Outline, audio_library
from tfengine.data.corpora.audio.uncompressed import MARKS, checked_ogg_rate, open_uncompressed
from tfengine.data.io.unpacking import check_unpacked
from tfengine.data.ragged import Array
from tfengine.errors import DataError
from tfengine.limits import SEQ_LENGTH, UNPACKED_SIZE

ENDINGS = (
    ".wav",
    ".flac",
    ".ogg",
    ".oga",
    ".opus",
    ".mp3",
    ".m4a",
    ".mp4",
    ".aac",
    ".webm",
    ".mka",
    ".wma",
    ".aif",
    ".aiff",
    ".sph",
)
"""By which a path is taken for a recording where nothing else tells. Decoding goes by the content."""

ROUNDING_SECONDS = 0.01
_OVERHANG_SECONDS = 0.1  # decoders differ by their padding in the length that they give a file


class PartError(DataError):
    """The recording lacks the part."""


class Header(NamedTuple):
    num_samples: int
    rate: int


class Part(NamedTuple):
    """Times are in seconds, and channels count from 0. None is the end of the recording, or all its channels."""

    start: float = 0.0
    duration: float | None = None
    channel: int | None = None


class Recording(NamedTuple):
    """An audio file on the disk or, with `content`, from an archive. With its `outline`, a part is found by seeking."""

    path: str
    content: bytes | None = None
    part: Part = Part()
    outline: Outline | None = None

    def make_outline(self) -> Outline:
        """This decodes a compressed file once."""
        with self._open() as decoder:
            return decoder.outline()

    def header(self) -> Header:
        """Of the part, as `decode` will give it."""
        with self._open() as decoder:
            total = self.outline.num_samples if self.outline else decoder.stated_length
            count = self._count(decoder, self._counted(decoder) if total is None else total)
            self._check_size(count, 1)
            return Header(resampled_length(count, decoder.rate, decoder.original_rate), decoder.original_rate)

    def _counted(self, decoder: Decoder) -> int:
        """The file's length, as far as it matters to the part."""
        first, most = self._span(decoder)
        return decoder.outline(first + min(most, SEQ_LENGTH.value + 1)).num_samples

    def decode(self, *, mix_down: bool = False) -> tuple[Array, int]:
        """Samples as float32 [time, channel], and their rate."""
        with self._open() as decoder:
            channel, (first, most) = self.part.channel, self._span(decoder)
            stated = self.outline.num_samples if self.outline else decoder.stated_length
            if stated is not None:
                self._count(decoder, stated)
            width = 1 if mix_down or channel is not None else decoder.channels
            content, count = bytearray(), 0  # it grows in place, whereas joining blocks would hold all samples twice
            for block in decoder.blocks(first, self.outline):
                block = block[: int(min(most - count, len(block)))]
                block = block if channel is None else block[:, channel : channel + 1]
                if not np.isfinite(block).all():
                    raise BrokenAudioError("it holds NaN or infinite samples")
                content += (block if block.shape[1] == width else block.mean(axis=1)).tobytes()
                self._check_size(count := count + len(block), width)
                if count >= most:
                    break
            if stated is not None and (first + count > stated or (count < most and first + count < stated)):
                raise BrokenAudioError(f"it states {stated} samples, but is cut off or joined with another")
            samples = np.frombuffer(content, np.float32).reshape(-1, width)[: self._count(decoder, first + count)]
            return resample(samples, decoder.rate, decoder.original_rate), decoder.original_rate

    def _span(self, decoder: Decoder) -> tuple[int, float]:
        """The part's first sample, and how many from there on settle its length."""
        start, duration, _ = self.part
        most = math.inf if duration is None else round((duration + ROUNDING_SECONDS) * decoder.rate) + 2
        return round(start * decoder.rate), most

    def _count(self, decoder: Decoder, total: int) -> int:
        """The samples of the part, in a file that has `total`."""
        (start, duration, _), rate = self.part, decoder.rate
        left = total - round(start * rate)
        if not total:
            raise BrokenAudioError("it holds no samples")
        if left <= 0 or (duration or 0) > left / rate + _OVERHANG_SECONDS:
            reach = f"begins at {start:g}" if left <= 0 else f"reaches to {start + (duration or 0):g}"
            raise PartError(f"{self.path} lasts {total / rate:g} s, but the part {reach} s. Give times in seconds.")
        if duration is None or (not start and duration >= total / rate - ROUNDING_SECONDS):
            return left
        return min(max(round(duration * rate), 1), left)

    def _check_size(self, samples: int, channels: int) -> None:
        if samples > SEQ_LENGTH.value:
            raise DataError(SEQ_LENGTH.exceeded(f"{self.path} has"))
        if (size := 4 * samples * channels) > UNPACKED_SIZE.value:
            check_unpacked(self.path, size, os.path.getsize(self.path) if self.content is None else len(self.content))

    @contextmanager
    def _open(self) -> Iterator[Decoder]:
        if self.content is None and not os.path.isfile(self.path):
            raise DataError(f"there is no audio file {self.path}. Check the path.")
        try:
            with self._bytes() as file, self._decoder(file) as decoder:
                if (channel := self.part.channel) is not None and channel >= decoder.channels:
                    raise PartError(f"{self.path} has no channel {channel}. Give one from 0 to {decoder.channels - 1}.")
                yield decoder
        except (BrokenAudioError, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            raise DataError(f"{self.path} cannot be read as audio ({cause}). Copy or encode it again.") from None

    def _bytes(self) -> IO[bytes]:
        return open(self.path, "rb") if self.content is None else io.BytesIO(self.content)

    @contextmanager
    def _decoder(self, file: IO[bytes]) -> Iterator[Decoder]:
        mark, source = file.read(4), self.path if self.content is None else io.BytesIO(self.content)
        with open_uncompressed(source) if mark in MARKS else open_compressed(file) as decoder:
            if mark == b"OggS":
                decoder.original_rate = checked_ogg_rate(source) or decoder.rate
            yield decoder


def resampled_length(num_samples: int, from_rate: float, to_rate: float) -> int:
    return max(round(num_samples * to_rate / from_rate), 1)


def resample(samples: Array, from_rate: float, to_rate: float) -> Array:
    """Gives exactly `resampled_length` samples, so that batches can be planned from headers."""
    if from_rate == to_rate:
        return samples
    length = resampled_length(len(samples), from_rate, to_rate)
    converted = audio_library("soxr").resample(samples, from_rate, to_rate)[:length]
    lacking = [(0, length - len(converted)), *[(0, 0)] * (samples.ndim - 1)]
    return converted if len(converted) == length else np.pad(converted, lacking)
