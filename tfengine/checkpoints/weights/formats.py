"""Find the weights at a path, in whichever file format they are stored."""

import os

from tfengine.checkpoints.weights.bundle import TensorFlowBundle
from tfengine.checkpoints.weights.safetensors import Safetensors
from tfengine.checkpoints.weights.source import WeightFiles
from tfengine.errors import CheckpointError

FILE_FORMATS: list[type[WeightFiles]] = [Safetensors, TensorFlowBundle]
"""The first format whose files exist at a path is used. Bundles come last, because any path can be their prefix."""


def find_weights(path: str) -> WeightFiles | None:
    """Return the weights at `path`, or None if there are none. No file is read yet."""
    return next((source for source in _candidates(path) if os.path.isfile(source.main_file)), None)


def open_weights(path: str, named_by: str = "") -> WeightFiles:
    """Return the weights at `path`, or raise an error that starts with `named_by`, the key or flag with the path."""
    if source := find_weights(path):
        return source
    expected = _candidates(path)[0]
    problem = f"there is no checkpoint {expected.location} (no file {expected.main_file}). Check the path."
    raise CheckpointError(f"{named_by}: {problem}" if named_by else problem)


def expected_weights(path: str) -> WeightFiles:
    """Return the weights at `path` or, for a message about their absence, the source that was most likely meant."""
    return find_weights(path) or _candidates(path)[0]


def is_same_source(one: str, other: str) -> bool:
    """Return whether two paths name the same weights, which need not exist any more."""
    return os.path.realpath(expected_weights(one).location) == os.path.realpath(expected_weights(other).location)


def _candidates(path: str) -> list[WeightFiles]:
    return [source for file_format in FILE_FORMATS if (source := file_format.at(path))]
