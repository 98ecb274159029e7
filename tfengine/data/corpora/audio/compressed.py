"""Decode compressed audio with FFmpeg, through PyAV. Samples are counted, since a header's length may be wrong."""

import itertools
import math
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import IO, Any

import numpy as np

from tfengine.data.corpora.audio.decoder import AudioIndex, BrokenAudioError, Decoder, audio_library
from tfengine.data.ragged import Array

# FFmpeg also knows playlists, which would make it open other files and hosts.
_FORMATS = "aac,ac3,amr,ape,asf,avi,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,ogg,wav,wv"
_TAGS = (b"ID3", b"TAG", b"APETAGEX")
_SEEK_POINT_SECONDS = 4
_WARM_UP_SECONDS = 1  # a lossy decoder's state depends on the packets before
_PADDING_SECONDS = 0.3  # by which a lossy stream's stated duration may exceed its samples


class CompressedDecoder(Decoder):
    """Decodes the audio track of any container in `_FORMATS`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._av, self._file = audio_library("av"), file
        self._size = file.seek(0, os.SEEK_END)
        if not self._size:  # FFmpeg would seek to before its start, and PyAV would print that error
            raise BrokenAudioError("it is empty")
        self._open()
        self.rate = self.original_rate = self._stream.rate
        self.channels, self._format = self._stream.layout.nb_channels, self._container.format.name
        if not (self.rate and self.channels):
            raise BrokenAudioError("it holds no samples")
        self._header_length = self._read_header_length()
        self.stated_length = self._header_length if self._format == "flac" else None

    def _open(self) -> None:
        """Open the container from its start, and choose its audio stream."""
        self._file.seek(0)
        try:
            self._container = self._av.open(
                self._file, "r", options={"format_whitelist": _FORMATS}, metadata_errors="ignore"
            )
        except (self._av.FFmpegError, OSError, ValueError):
            raise BrokenAudioError("its format is unknown, or it is cut off") from None
        self._stream = self._container.streams.best("audio")
        if self._stream is None or not self._stream.codec_context:
            self.close()
            raise BrokenAudioError("it has no audio track")
        # FFmpeg cuts real samples off the end of some Vorbis files, so their priming and padding are cut here.
        self._is_untrimmed = (self._container.format.name, self._stream.codec_context.name) == ("ogg", "vorbis")
        if self._is_untrimmed:
            self._stream.codec_context.options = {"flags2": "+skip_manual"}

    def close(self) -> None:
        self._container.close()

    def _read_header_length(self) -> int | None:
        """Return the number of samples in the header, or None if FFmpeg has only estimated it from the file size."""
        stream, container = self._stream, self._container
        seconds = stream.duration * stream.time_base if stream.duration else None
        if not seconds and len(container.streams) == 1 and container.duration:
            seconds = (container.duration - (container.start_time or 0)) / self._av.time_base
        if self._format == "mp3":
            is_stated = seconds and seconds * (stream.bit_rate or 0) / 8 > 1.01 * self._size
        else:
            is_stated = self._format.startswith(("flac", "ogg", "mov", "matroska"))
        return round(seconds * self.rate) if seconds and is_stated else None

    def index(self, enough: float = math.inf) -> AudioIndex:
        """Decode the file to count its samples, and note a seek point every few seconds."""
        points, length, next_point = [], 0, _SEEK_POINT_SECONDS * self.rate
        for position, packet, frame in self._frames(0, self._container.demux(self._stream)):
            if position >= next_point and None not in (packet.pos, packet.pts):
                points.append((position, packet.pos, packet.pts))
                next_point = position + _SEEK_POINT_SECONDS * self.rate
            if position >= enough:
                return AudioIndex(position)
            length = position + frame.samples
        if length:
            length -= self._padding(length, frame.samples)
        is_chain = self._format == "ogg" and length > (
            self._header_length or 0
        )  # its joins decode differently after a seek
        return AudioIndex(length, np.array(points, np.int64) if points and not is_chain else None)

    def blocks(self, first: int = 0, index: AudioIndex | None = None) -> Iterator[Array]:
        previous, end, size = None, 0, 0  # the last frame may end in padding
        for position, _, frame in self._frames(*self._seek(first, index)):
            if previous is not None:
                yield previous
            end, size = position + frame.samples, frame.samples
            previous = _to_samples(frame)[max(first - position, 0) :] if end > first else None
        if previous is not None:
            yield previous[: max(len(previous) - self._padding(end, size), 0)]

    def _padding(self, length: int, last_frame: int) -> int:
        """Return the number of samples beyond the stated length that only pad the last frame."""
        excess = length - (self._header_length or length)
        return excess if 0 < excess < last_frame and self._format.startswith(("ogg", "mov")) else 0

    def _seek(self, first: int, index: AudioIndex | None) -> tuple[int, Iterator[Any]]:
        """Seek to a sample position at or before `first`, and return it with the packets from there on.

        Timestamps are rounded, and restart in a joined stream, so only a packet in `index` has a known position.
        """
        points = index.seek_points if index else None
        if points is not None and (count := np.searchsorted(points[:, 0], first, "right")):
            position, offset, timestamp = points[count - 1].tolist()
            margin = round(_WARM_UP_SECONDS / self._stream.time_base)
            with suppress(self._av.FFmpegError):
                self._container.seek(timestamp - margin, stream=self._stream)
                packets, is_warm = self._container.demux(self._stream), False
                for packet in packets:
                    if (packet.pos, packet.pts) == (offset, timestamp) and is_warm:
                        return position, itertools.chain([packet], packets)
                    if (packet.pts or 0) > timestamp + margin:
                        break
                    with suppress(self._av.InvalidDataError):  # an MP3 frame may refer to those before
                        is_warm = bool(packet.decode()) or is_warm
            self.close()
            self._open()
        return 0, self._container.demux(self._stream)

    def _frames(self, position: int, packets: Iterator[Any]) -> Iterator[tuple[int, Any, Any]]:
        """Decode the packets, and yield each frame's sample position, its packet and the frame."""
        skipped = (
            None  # the first packet that was not audio. MP3 files have tags at their end, and where they are joined
        )
        is_priming = self._is_untrimmed and not position
        for packet in packets:
            try:
                frames = packet.decode()
            except self._av.InvalidDataError:
                if self._format not in ("mp3", "aac"):
                    raise
                skipped = skipped or bytes(packet)
                continue
            if frames and is_priming:
                frames, is_priming = frames[1:], False
            for frame in frames:
                if skipped and position and not skipped.startswith(_TAGS):
                    raise BrokenAudioError(f"it is damaged at {position / self.rate:.1f} s")
                if (frame.rate, frame.layout.nb_channels) != (self.rate, self.channels):
                    raise BrokenAudioError("it joins streams that differ in sample rate or channels")
                yield position, packet, frame
                position, skipped = position + frame.samples, None
        allowed = 0 if self._format == "flac" else _PADDING_SECONDS * self.rate
        if self._header_length and position < self._header_length - allowed:
            raise BrokenAudioError(f"it ends after {position} of {self._header_length} samples")


@contextmanager
def open_compressed(file: IO[bytes]) -> Iterator[CompressedDecoder]:
    """Open a decoder, and turn FFmpeg's errors into `BrokenAudioError`."""
    with closing(CompressedDecoder(file)) as decoder:
        try:
            yield decoder
        except audio_library("av").error.PatchWelcomeError:  # FFmpeg raises this for such a chain of Ogg streams
            raise BrokenAudioError("it joins streams that differ, or uses a feature that FFmpeg lacks") from None
        except audio_library("av").FFmpegError:
            raise BrokenAudioError("it is damaged or cut off") from None


def _to_samples(frame: Any) -> Array:
    """Return a decoded frame as float32 [time, channel], from -1 to 1."""
    values = frame.to_ndarray()
    values = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
    if values.dtype.kind == "f":
        return values.astype(np.float32, copy=False)
    scale = 2 ** (8 * values.itemsize - 1)
    offset = 1 if values.dtype.kind == "u" else 0  # unsigned samples are centred on `scale`
    return values.astype(np.float32) / scale - offset
