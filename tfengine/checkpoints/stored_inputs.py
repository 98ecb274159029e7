"""The file `<model>.inputs.json`, which describes the data of a model that was trained on data in memory."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tfengine.checkpoints.average_note import AVERAGE
from tfengine.checkpoints.names import NUMBERING, list_checkpoints
from tfengine.checkpoints.weights.bundle import without_ending
from tfengine.config.keys.settings import CheckpointSettings
from tfengine.data.io.file_content import read_text
from tfengine.errors import CheckpointError
from tfengine.files import write_atomically
from tfengine.options import parse_options

_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class StoredInputs:
    """What a config need not say about its data. It has `columns` or, for a `SequenceDataset`, `extern_data`."""

    columns: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    extern_data: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    widened: Sequence[str] = ()
    """The keys whose values were given without their feature axis of size 1."""
    feature_names: Sequence[str] | None = None


def inputs_path(model: str) -> str:
    return f"{model}.inputs.json"


def write_inputs(model: str, inputs: StoredInputs | None) -> None:
    """Write the model's file or, for a new model without `inputs`, remove that of an earlier one."""
    if inputs:
        content = json.dumps({"version": _VERSION, **asdict(inputs)}, indent=1)
        write_atomically(inputs_path(model), f"{content}\n".encode())
    elif not list_checkpoints(model):
        Path(inputs_path(model)).unlink(missing_ok=True)


def read_inputs(path: str) -> StoredInputs:
    """Read the file. Raise `CheckpointError` if it is damaged or from a newer tfengine."""
    text = read_text(path)
    try:
        content = json.loads(text)
        if (version := content.pop("version")) == _VERSION:
            return parse_options(StoredInputs, content)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CheckpointError(f"{path}: is damaged ({error}). Restore it from a copy of the model.") from None
    raise CheckpointError(f"{path}: has the version {version!r}, not {_VERSION}. Install a newer tfengine.")


def find_inputs(settings: CheckpointSettings, *, training: bool) -> StoredInputs | None:
    """Return what is stored with the model that a task starts from, or None."""
    if training:
        first = settings.import_model_train_epoch1 or settings.load
        models = [settings.model] if list_checkpoints(settings.model) else _model_of(first)
    elif "load" in settings.overridden:
        models = [*_model_of(settings.load), settings.model]
    else:
        models = [settings.model, *_model_of(settings.load)]
    path = next(filter(os.path.exists, map(inputs_path, models)), None)
    return read_inputs(path) if path else None


def _model_of(checkpoint: str | None) -> list[str]:
    """Return a list with the checkpoint's path without its number, or an empty one for None."""
    return [re.sub(f"({NUMBERING}|{re.escape(AVERAGE)})$", "", without_ending(checkpoint))] if checkpoint else []
