"""Tell what one value of data in memory is, and convert it: a recording, a text, a list of labels or an array."""

import io
import os
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfengine.data.corpora.audio.recordings import ENDINGS, Recording
from tfengine.data.ragged import Array
from tfengine.errors import DataError
from tfengine.extras import import_extra


def plain(value: Any) -> Any:
    """Return a NumPy scalar or a path as a Python value, and None for pandas' and NumPy's marks of a missing one."""
    if isinstance(value, np.generic) or (hasattr(value, "item") and getattr(value, "ndim", None) == 0):
        value = value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    is_missing = type(value).__name__ == "NAType" or (isinstance(value, float) and value != value)
    return None if is_missing else value


def is_sequence(value: Any) -> bool:
    """Return whether a value is a list or an array with at least one axis."""
    return isinstance(value, list | tuple) or bool(getattr(value, "ndim", 0))


def is_tokens(value: Any) -> bool:
    """Return whether a value is a list or an array of strings."""
    return is_sequence(value) and len(value) > 0 and isinstance(next(iter(value)), str)


def is_decoded_audio(value: Any) -> bool:
    """Return whether a value is `(samples, sample_rate)`, or a cell of a Hugging Face `Audio` column."""
    if isinstance(value, Mapping):
        return value.keys() >= {"array", "sampling_rate"} or value.keys() == {"bytes", "path"}
    is_pair = isinstance(value, tuple) and len(value) == 2 and is_sequence(value[0])
    return (is_pair and isinstance(value[1], int | np.integer)) or hasattr(value, "get_all_samples")


def is_audio(value: Any) -> bool:
    return is_decoded_audio(value) or (isinstance(value, str) and value.lower().endswith(ENDINGS))


def to_recording(value: Any, folder: str) -> Recording:
    """Return the recording for a value that `is_decoded_audio`. A relative path in it starts in `folder`."""
    if isinstance(value, tuple):
        return recording_from_samples(value)
    if hasattr(value, "get_all_samples"):  # torchcodec's decoder, whose samples are [channel, time]
        decoded = value.get_all_samples()
        return recording_from_samples((np.asarray(decoded.data).T, decoded.sample_rate))
    if "array" in value:
        return recording_from_samples((value["array"], value["sampling_rate"]))
    if value["bytes"]:
        return Recording(value["path"] or "the audio", value["bytes"])
    return Recording(os.path.join(folder, os.path.expanduser(value["path"] or "")))


def recording_from_samples(pair: tuple[Any, ...]) -> Recording:
    """Encode `(samples, sample_rate)` as a WAV file in memory, so that it gets a file's checks and features."""
    samples = np.asarray(pair[0]) if len(pair) == 2 and isinstance(pair[1], int | np.integer) and pair[1] > 0 else None
    if samples is None or samples.ndim not in (1, 2) or samples.dtype not in ("float32", "float64", "int16", "int32"):
        raise DataError(f"found {reprlib.repr(pair)}. Give a recording as a path, or as (samples, sample_rate).")
    content, subtype = io.BytesIO(), "DOUBLE" if samples.dtype.kind == "f" else "PCM_32"
    import_extra("soundfile", "audio").write(content, samples, int(pair[1]), subtype, format="WAV")
    return Recording("the array", content.getvalue())


def to_array(value: Any) -> Array:
    """Return a number, nested lists of numbers or any library's array as a NumPy array of real numbers."""
    try:
        array = np.asarray(value)
        if array.dtype.hasobject:
            array = np.asarray(array.tolist())
        if array.dtype.kind in "biuf":
            return array
    except (ValueError, TypeError):  # rows of unequal lengths
        pass
    raise DataError(f"found {reprlib.repr(value)}. Give a number, or an array of numbers.")


def with_feature_axis(array: Array, shape: tuple[int | None, ...]) -> Array:
    """Give an array a last axis of size 1, if that is all that it lacks for `shape`."""
    return array[..., None] if shape[-1:] == (1,) and array.ndim == len(shape) - 1 else array
