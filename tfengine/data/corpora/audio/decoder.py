"""The interface of the audio decoders."""

import abc
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfengine.data.ragged import Array
from tfengine.extras import import_extra


def audio_library(name: str) -> Any:
    """Import one of the optional audio libraries, or raise an error that says how to install it."""
    return import_extra(name, "audio", install="av soundfile soxr")


class BrokenAudioError(Exception):
    """An audio file cannot be decoded. The message is only the cause: `Recording` adds the path and the remedy."""


class AudioIndex(NamedTuple):
    """The length of an audio file, and the points to which a decoder can seek."""

    num_samples: int
    seek_points: Array | None = None
    """[count, 3]: a sample's position, and the byte offset and timestamp of the packet that begins with it."""


class Decoder(abc.ABC):
    """An open audio file. Positions and lengths count samples at `rate`."""

    rate: int
    original_rate: int
    """The rate before encoding. Opus decodes to 48 kHz, whatever that was."""
    channels: int
    stated_length: int | None = None
    """The header's length, in the formats where that is exact."""

    @abc.abstractmethod
    def blocks(self, first: int = 0, index: AudioIndex | None = None) -> Iterator[Array]:
        """Yield the samples from `first` on, in float32 blocks [time, channel]. `index` makes seeking possible."""

    @abc.abstractmethod
    def index(self, enough: float = math.inf) -> AudioIndex:
        """Return the file's index. The count may stop once it has reached `enough` samples."""
