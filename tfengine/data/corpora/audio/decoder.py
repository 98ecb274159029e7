"""What a recording needs of the library that decodes it."""

import abc
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfengine.data.ragged import Array
from tfengine.extras import import_extra


def audio_library(name: str) -> Any:
    return import_extra(name, "audio", install="av soundfile soxr")


class BrokenAudioError(Exception):
    """Its message is the cause alone. The recording adds its path and the remedy."""


class Outline(NamedTuple):
    """What is known of a whole file without holding its samples."""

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
    def blocks(self, first: int = 0, outline: Outline | None = None) -> Iterator[Array]:
        """The samples from `first` on, as float32 [time, channel]."""

    @abc.abstractmethod
    def outline(self, enough: float = math.inf) -> Outline:
        """It may stop counting at `enough` samples."""
