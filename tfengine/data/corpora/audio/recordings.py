"""Read an audio file or a part of one, and resample it."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np

from tfengine.data.corpora.audio.compressed import open_compressed
from tfengine.data.corpora.audio.decoder import AudioIndex, BrokenAudioError, Decoder, audio_library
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
"""The file endings by which a path is guessed to be a recording. Decoding looks only at the content."""

ROUNDING_SECONDS = 0.01
_OVERHANG_SECONDS = 0.1  # decoders differ by their padding in the length that they give a file


class PartError(DataError):
    """The requested times or channel lie outside the recording."""


class Header(NamedTuple):
    """The length and sample rate of a recording, or of a part of one."""

    num_samples: int
    rate: int


class Part(NamedTuple):
    """A range of time, in seconds, and a channel, from 0. None means up to the end, or all channels."""

    start: float = 0.0
    duration: float | None = None
    channel: int | None = None


class Recording(NamedTuple):
    """An audio file on the disk or, with `content`, from an archive. A `seek_index` speeds up reading a part."""

    path: str
    content: bytes | None = None
    part: Part = Part()
    seek_index: AudioIndex | None = None

    def make_index(self) -> AudioIndex:
        """Return the file's length and seek points. This decodes a compressed file once."""
        with self._open() as decoder:
            return decoder.index()

    def header(self) -> Header:
        """Return the length and sample rate of the part, exactly as `decode` will give them."""
        with self._open() as decoder:
            total = self._stated_length(decoder)
            count = self._part_length(decoder, self._count_samples(decoder) if total is None else total)
            self._check_size(count, 1)
            return Header(resampled_length(count, decoder.rate, decoder.original_rate), decoder.original_rate)

    def _count_samples(self, decoder: Decoder) -> int:
        """Count the file's samples, but no further than the part needs."""
        first, max_samples = self._part_range(decoder)
        return decoder.index(first + min(max_samples, SEQ_LENGTH.value + 1)).num_samples

    def seconds(self) -> float:
        """Return the part's duration. It has no limit, since `blocks` can read any length."""
        with self._open() as decoder:
            total = self._stated_length(decoder)
            if total is None:
                total = decoder.index(sum(self._part_range(decoder))).num_samples
            return self._part_length(decoder, total) / decoder.rate

    def decode(self, *, mix_down: bool = False) -> tuple[Array, int]:
        """Return the part's samples as float32 [time, channel], and their rate. `mix_down` averages the channels."""
        with self._open() as decoder:
            width = 1 if mix_down or self.part.channel is not None else decoder.channels
            content, count = bytearray(), 0  # it grows in place, whereas joining blocks would hold all samples twice
            for block in self._blocks(decoder, mix_down):
                content += block.tobytes()
                count += len(block)
                self._check_size(count, width)
            length = self._part_length(decoder, self._part_range(decoder)[0] + count)
            samples = np.frombuffer(content, np.float32).reshape(-1, width)[:length]
            return resample(samples, decoder.rate, decoder.original_rate), decoder.original_rate

    def blocks(self, *, mix_down: bool = False) -> Iterator["Samples"]:
        """Yield the part's samples in short blocks. They may reach a few samples beyond its `seconds`."""
        with self._open() as decoder:
            for block in self._blocks(decoder, mix_down):
                yield Samples(self.path, block, decoder.rate, decoder.original_rate)

    def _blocks(self, decoder: Decoder, mix_down: bool) -> Iterator[Array]:
        channel, (first, max_samples) = self.part.channel, self._part_range(decoder)
        stated, count = self._stated_length(decoder), 0
        if stated is not None:
            self._part_length(decoder, stated)
        for block in decoder.blocks(first, self.seek_index):
            block = block[: int(min(max_samples - count, len(block)))]
            block = block if channel is None else block[:, channel : channel + 1]
            if not np.isfinite(block).all():
                raise BrokenAudioError("it holds NaN or infinite samples")
            yield block.mean(axis=1, keepdims=True) if mix_down and block.shape[1] > 1 else block
            count += len(block)
            if count >= max_samples:
                break
        if stated is not None and (first + count > stated or (count < max_samples and first + count < stated)):
            raise BrokenAudioError(f"it states {stated} samples, but is cut off or joined with another")

    def _stated_length(self, decoder: Decoder) -> int | None:
        return self.seek_index.num_samples if self.seek_index else decoder.stated_length

    def _part_range(self, decoder: Decoder) -> tuple[int, float]:
        """Return the part's first sample, and how many samples from there on have to be read to know its length."""
        start, duration, _ = self.part
        max_samples = math.inf if duration is None else round((duration + ROUNDING_SECONDS) * decoder.rate) + 2
        return round(start * decoder.rate), max_samples

    def _part_length(self, decoder: Decoder, total: int) -> int:
        """Return the part's number of samples in a file that has `total`. Raises if the part lies outside the file."""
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
        size = 4 * samples * channels
        if size > UNPACKED_SIZE.value:
            check_unpacked(self.path, size, os.path.getsize(self.path) if self.content is None else len(self.content))

    @contextmanager
    def _open(self) -> Iterator[Decoder]:
        """Open a decoder for the file, and turn its errors into a `DataError` with the path."""
        if self.content is None and not os.path.isfile(self.path):
            raise DataError(f"there is no audio file {self.path}. Check the path.")
        try:
            with self._bytes() as file, self._decoder(file) as decoder:
                channel = self.part.channel
                if channel is not None and channel >= decoder.channels:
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
        opened = open_uncompressed(source) if mark in MARKS else open_compressed(file)
        with opened as decoder:
            if mark == b"OggS":
                decoder.original_rate = checked_ogg_rate(source) or decoder.rate
            yield decoder


class Samples(NamedTuple):
    """Decoded `values` [time, channel] of the file `path`. Features are computed from them as from a `Recording`."""

    path: str
    values: Array
    rate: int
    original_rate: int

    def decode(self, *, mix_down: bool = False) -> tuple[Array, int]:
        """Return a copy of the values at their original rate, and that rate."""
        values = self.values.mean(axis=1, keepdims=True) if mix_down else self.values.copy()
        return resample(values, self.rate, self.original_rate), self.original_rate


def resampled_length(num_samples: int, from_rate: float, to_rate: float) -> int:
    return max(round(num_samples * to_rate / from_rate), 1)


def resample(samples: Array, from_rate: float, to_rate: float) -> Array:
    """Resample `samples` [time, ...] to exactly `resampled_length`, so that batches can be planned from headers."""
    if from_rate == to_rate:
        return samples
    length = resampled_length(len(samples), from_rate, to_rate)
    converted = audio_library("soxr").resample(samples, from_rate, to_rate)[:length]
    lacking = [(0, length - len(converted)), *[(0, 0)] * (samples.ndim - 1)]
    return converted if len(converted) == length else np.pad(converted, lacking)
