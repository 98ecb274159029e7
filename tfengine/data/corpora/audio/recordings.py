"""Decode and resample audio files."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tfengine.data.ragged import Array
from tfengine.data.unpacking import check_unpacked
from tfengine.errors import DataError
from tfengine.extras import import_extra
from tfengine.limits import SEQ_LENGTH

_UNKNOWN_SIZE = 0x7FFF0000  # a program that writes WAV to a pipe claims at least this many bytes
_BLOCK = 2**20


class Header(NamedTuple):
    num_samples: int
    rate: int


class Recording(NamedTuple):
    """An audio file on the disk or, with `content`, from an archive."""

    path: str
    content: bytes | None = None

    def header(self) -> Header:
        with self._open() as file:
            return Header(len(self._samples(file)) if _length_is_guessed(file) else file.frames, file.samplerate)

    def decode(self) -> tuple[Array, int]:
        """Samples as [time, channel], and their rate."""
        with self._open() as file:
            samples = self._samples(file)
            if len(samples) != file.frames and not _length_is_guessed(file):
                raise self._broken(f"it ends after {len(samples)} of {file.frames} samples")
            if not np.isfinite(samples).all():
                raise self._broken("it holds NaN or infinite samples")
            return samples, file.samplerate

    def _samples(self, file: Any) -> Array:
        """In blocks, since a damaged header may claim any size."""
        blocks = [file.read(_BLOCK, always_2d=True)]
        while len(blocks[-1]) == _BLOCK:
            self._check_size(file, len(blocks) * _BLOCK)
            blocks.append(file.read(_BLOCK, always_2d=True))
        return np.concatenate(blocks)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        soundfile = import_extra("soundfile", "audio")
        if self.content is None and not os.path.isfile(self.path):
            raise DataError(f"there is no audio file {self.path}. Check the path.")
        try:
            with soundfile.SoundFile(self.path if self.content is None else io.BytesIO(self.content)) as file:
                self._check_whole(file)
                yield file
        except soundfile.LibsndfileError as error:
            raise self._broken(error.error_string.removeprefix("Error : ").rstrip(".")) from None
        except TypeError:  # soundfile wants to be told the format of a .raw file
            raise self._broken("it has no header") from None

    def _check_whole(self, file: Any) -> None:
        """libsndfile reads a file that was cut off as a shorter one, and tells only its log."""
        log = file.extra_info
        size = re.search(r"^data : (\d+) \(should be (\d+)\)", log, re.MULTILINE)
        is_cut_ogg = file.frames >= 2**62 or ("lacks an end-of-stream bit" in log and "Junk after" in log)
        if is_cut_ogg or (size and int(size[2]) < int(size[1]) < _UNKNOWN_SIZE):
            raise self._broken("it is cut off")
        if not file.frames:
            raise self._broken("it holds no samples")
        self._check_size(file, file.frames)

    def _check_size(self, file: Any, samples: int) -> None:
        if samples > SEQ_LENGTH.value:
            raise DataError(SEQ_LENGTH.exceeded(f"{self.path} has"))
        stored = os.path.getsize(self.path) if self.content is None else len(self.content)
        check_unpacked(self.path, samples * file.channels * 8, stored)

    def _broken(self, cause: str) -> DataError:
        return DataError(f"{self.path} cannot be read as audio ({cause}). Replace it with WAV, FLAC, Ogg or MP3.")


def _length_is_guessed(file: Any) -> bool:
    """An MP3 file need not state its length. libsndfile then takes its bit rate for constant."""
    return file.format == "MP3" and not re.search(r"bitrate mode\s*: (variable|average)", file.extra_info)


def resampled_length(num_samples: int, from_rate: float, to_rate: float) -> int:
    return max(round(num_samples * to_rate / from_rate), 1)


def resample(samples: Array, from_rate: float, to_rate: float) -> Array:
    """Gives exactly `resampled_length` samples, so that batches can be planned from headers."""
    if from_rate == to_rate:
        return samples
    result = np.zeros((resampled_length(len(samples), from_rate, to_rate), *samples.shape[1:]))
    converted = import_extra("soxr", "audio").resample(samples, from_rate, to_rate)[: len(result)]
    result[: len(converted)] = converted
    return result
