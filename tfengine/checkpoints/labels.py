"""The file `<model>.labels.json`, which records the name of each label id that the model was trained with."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from tfengine.checkpoints.names import NUMBERING
from tfengine.checkpoints.vocabularies import read_vocabularies, vocabulary_path
from tfengine.data.io.file_content import read_text
from tfengine.errors import CheckpointError, OptionError
from tfengine.files import atomic_path
from tfengine.options import parse_options

_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class KeyLabels:
    """The label names of one data key, and the size of its label axis."""

    names: Sequence[str]
    dim: int | None = None
    variables: Sequence[str] | None = None
    """The variables that the ids index, such as an embedding or an output layer. None if unknown."""
    values: Sequence[bool | int | float | str] | None = None
    """Each label as the training data gave it, if that was not as text. Such labels are predicted as these values."""

    def __post_init__(self) -> None:
        if self.values is not None and len(self.values) != len(self.names):
            raise OptionError("values", "needs one entry for each name.")


Labels = Mapping[str, KeyLabels]


def labels_path(model: str) -> str:
    return f"{model}.labels.json"


def write_labels(model: str, labels: Labels) -> None:
    """Write the model's labels file or, if there are no labels, remove that of an earlier model."""
    if not labels:
        Path(labels_path(model)).unlink(missing_ok=True)
        return
    entries = {key: asdict(labels[key]) for key in sorted(labels)}
    for entry in entries.values():
        if entry["values"] is None:
            del entry["values"]
    content = {"version": _VERSION, "keys": entries}
    with atomic_path(labels_path(model)) as scratch:
        scratch.write_text(json.dumps(content, indent=1) + "\n", "ascii")


def read_labels(path: str) -> Labels:
    """Read a labels file. Raise `CheckpointError` if it is damaged or from a newer tfengine."""
    text = read_text(path)
    try:
        content = json.loads(text)
        if (version := content["version"]) == _VERSION:
            return {key: parse_options(KeyLabels, entry) for key, entry in content["keys"].items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CheckpointError(f"{path}: is damaged ({error}). Restore it from a copy of the model.") from None
    raise CheckpointError(f"{path}: has the version {version!r}, not {_VERSION}. Install a newer tfengine.")


def checkpoint_labels(prefix: str) -> Labels:
    """Return the labels of a checkpoint: from its model's labels file, or else from its vocabularies file."""
    for model in (prefix, re.sub(NUMBERING + "$", "", prefix)):
        if os.path.exists(path := labels_path(model)):
            return read_labels(path)
        if os.path.exists(path := vocabulary_path(model)):
            return {key: KeyLabels(names=built.labels) for key, built in read_vocabularies(path).items()}
    return {}


def shared_labels(prefixes: Sequence[str]) -> Labels:
    """Return the labels of checkpoints that are to be averaged. Raise if they differ."""
    shared: dict[str, KeyLabels] = {}
    owners: dict[str, str] = {}
    for prefix in prefixes:
        for key, labels in checkpoint_labels(prefix).items():
            if key in shared and list(shared[key].names) != list(labels.names):
                raise CheckpointError(
                    f"{owners[key]}: has other labels than {prefix}, so nothing was written. Leave it out."
                )
            shared[key], owners[key] = labels, prefix
    return shared
