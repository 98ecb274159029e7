"""Compressed audio, by FFmpeg through PyAV. Samples are counted, as a header may lack their number or be wrong."""

import itertools
import math
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import IO, Any

import numpy as np

from tfengine.data.corpora.audio.decoder import BrokenAudioError, Decoder, Outline, audio_library
from tfengine.data.ragged import Array

# FFmpeg also knows playlists, which would make it open other files and hosts.
_FORMATS = "aac,ac3,amr,ape,asf,avi,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,ogg,wav,wv"
_TAGS = (b"ID3", b"TAG", b"APETAGEX")
_SEEK_POINT_SECONDS = 4
_WARM_UP_SECONDS = 1  # a lossy decoder's state depends on the packets before
_PADDING_SECONDS = 0.3  # by which a lossy stream's stated duration may exceed its samples


class CompressedDecoder(Decoder):
    def __init__(self, file: IO[bytes]) -> None:
        self._av, self._file = audio_library("av"), file
        self._size = file.seek(0, os.SEEK_END)
        self._open()
        self.rate = self.original_rate = self._stream.rate
        self.channels, self._format = self._stream.layout.nb_channels, self._container.format.name
        if not (self.rate and self.channels):
            raise BrokenAudioError("it holds no samples")
        self._claimed = self._claimed_length()
        self.stated_length = self._claimed if self._format == "flac" else None

    def _open(self) -> None:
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

    def _claimed_length(self) -> int | None:
        """The header's length, unless FFmpeg has worked that out from the size of the file."""
        stream, container = self._stream, self._container
        seconds = stream.duration and stream.duration * stream.time_base
        if not seconds and len(container.streams) == 1:
            seconds = container.duration and (container.duration - (container.start_time or 0)) / self._av.time_base
        if self._format == "mp3":
            is_stated = seconds and seconds * (stream.bit_rate or 0) / 8 > 1.01 * self._size
        else:
            is_stated = self._format.startswith(("flac", "ogg", "mov", "matroska"))
        return round(seconds * self.rate) if seconds and is_stated else None

    def outline(self, enough: float = math.inf) -> Outline:
        points, length, due = [], 0, _SEEK_POINT_SECONDS * self.rate
        for position, packet, frame in self._frames(0, self._container.demux(self._stream)):
            if position >= due and None not in (packet.pos, packet.pts):
                points.append((position, packet.pos, packet.pts))
                due = position + _SEEK_POINT_SECONDS * self.rate
            if position >= enough:
                return Outline(position)
            length = position + frame.samples
        length -= self._padding(length, frame.samples) if length else 0
        is_chain = self._format == "ogg" and length > (self._claimed or 0)  # after a seek, its seams decode otherwise
        return Outline(length, np.array(points, np.int64) if points and not is_chain else None)

    def blocks(self, first: int = 0, outline: Outline | None = None) -> Iterator[Array]:
        held, end, size = None, 0, 0  # the last frame may end in padding
        for position, _, frame in self._frames(*self._seek(first, outline)):
            if held is not None:
                yield held
            end, size = position + frame.samples, frame.samples
            held = _samples(frame)[max(first - position, 0) :] if end > first else None
        if held is not None:
            yield held[: max(len(held) - self._padding(end, size), 0)]

    def _padding(self, length: int, last_frame: int) -> int:
        """The samples beyond the stated length that only fill the last frame."""
        excess = length - (self._claimed or length)
        return excess if 0 < excess < last_frame and self._format.startswith(("ogg", "mov")) else 0

    def _seek(self, first: int, outline: Outline | None) -> tuple[int, Iterator[Any]]:
        """A position up to `first`, and the packets from there on.

        Timestamps are rounded, and begin anew in a joined stream, so only a packet seen before gives a position.
        """
        points = outline.seek_points if outline else None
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
        """Each frame with its position and its packet."""
        skipped = None  # the start of bytes that are no audio. MP3 files have such at their end, and at a seam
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
        if self._claimed and position < self._claimed - allowed:
            raise BrokenAudioError(f"it ends after {position} of {self._claimed} samples")


@contextmanager
def open_compressed(file: IO[bytes]) -> Iterator[CompressedDecoder]:
    with closing(CompressedDecoder(file)) as decoder:
        try:
            yield decoder
        except audio_library("av").error.PatchWelcomeError:  # as FFmpeg answers such a chain of Ogg streams
            raise BrokenAudioError("it joins streams that differ, or uses a feature that FFmpeg lacks") from None
        except audio_library("av").FFmpegError:
            raise BrokenAudioError("it is damaged or cut off") from None


def _samples(frame: Any) -> Array:
    """float32 [time, channel], from -1 to 1."""
    values = frame.to_ndarray()
    values = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
    if values.dtype.kind == "f":
        return values.astype(np.float32, copy=False)
    scale = 2 ** (8 * values.itemsize - 1)
    return values.astype(np.float32) / scale - (values.dtype.kind == "u")
