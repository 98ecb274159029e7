"""The file `<checkpoint>.base.json`, which lists the frozen variables that a checkpoint leaves to its base model."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfengine.errors import CheckpointError
from tfengine.tensor.tensor import Arrays

BASE_NOTE, _FORMAT = ".base.json", 1


class BaseVariable(NamedTuple):
    """Identifies the value of a float32 variable."""

    shape: tuple[int, ...]
    crc32: int

    @classmethod
    def of(cls, value: np.ndarray) -> "BaseVariable":
        return cls(np.shape(value), zlib.crc32(np.ascontiguousarray(value, "<f4").data))


@dataclass(frozen=True)
class BaseNote:
    """Variables that a base model supplies."""

    source: str
    """Where the base was when the training began. Only messages use it: the config says where it is now."""
    variables: Mapping[str, BaseVariable]

    def split_off(self, parameters: Arrays) -> tuple[Arrays, "BaseNote | None"]:
        """Return the parameters that differ from the base, and a note on the others if there are any."""
        same = {
            name: variable
            for name, variable in self.variables.items()
            if name in parameters and BaseVariable.of(parameters[name]) == variable
        }
        others = {name: value for name, value in parameters.items() if name not in same}
        return others, BaseNote(self.source, same) if same else None


def write_base_note(path: Path, note: BaseNote) -> None:
    variables = {name: variable._asdict() for name, variable in sorted(note.variables.items())}
    path.write_text(json.dumps({"format": _FORMAT, "source": note.source, "variables": variables}) + "\n")


def read_base_note(prefix: str) -> BaseNote | None:
    """Return a checkpoint's note, or None if it has none and so holds all its variables."""
    path = Path(prefix + BASE_NOTE)
    if not path.is_file():
        return None
    try:
        note = json.loads(path.read_bytes())
        if (version := note["format"]) <= _FORMAT:
            variables = {
                name: BaseVariable(tuple(map(int, entry["shape"])), int(entry["crc32"]))
                for name, entry in note["variables"].items()
            }
            return BaseNote(str(note["source"]), variables)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise CheckpointError(f"{path}: is damaged. Copy that of another checkpoint of this training.") from None
    raise CheckpointError(f"{path}: has format {version}, from a newer tfengine. Upgrade tfengine.")
