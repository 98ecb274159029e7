"""The file `<checkpoint>.state.npz`, which holds all that a resumed training needs besides the parameters."""

import json
import zipfile
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tfengine.checkpoints.learning_rate_file import EpochRecord, History
from tfengine.errors import CheckpointError
from tfengine.tensor.tensor import Arrays

STATE = ".state.npz"
STATE_FORMAT = 3


class NewerFormatError(CheckpointError):
    """The file comes from a newer tfengine. It is intact, so it must not be skipped as damaged."""


@dataclass(frozen=True)
class RankState:
    """The part of the training state that differs between ranks, such as the position in the data."""

    facts: dict[str, Any]
    arrays: Arrays


@dataclass(frozen=True)
class TrainingState:
    """The content of a state file: the optimizer, the scores so far, the setup, and each rank's position."""

    updates: int
    """How many updates the optimizer has made."""
    slots: Arrays
    history: History = field(default_factory=dict)
    setup: dict[str, str] = field(default_factory=dict)
    ranks: list[RankState] = field(default_factory=list)
    trained: Arrays = field(default_factory=dict)
    """The trained values of the parameters for which the checkpoint stores the moving average."""
    origin: dict[str, Any] | None = None
    """The keys that said where the run began, such as `load`. None if that is unknown."""
    updated: list[str] = field(default_factory=list)
    """The variables that the run has trained."""
    dumps: dict[str, Any] = field(default_factory=dict)
    """The state of each `hdf_dump` layer's spool, by HDF file."""
    old_pass: list[int] | None = None
    """For sharded files: the epoch and the number of ranks at which a run of format 2 was taken over."""
    version: int = STATE_FORMAT


def write_state(path: Path, state: TrainingState) -> None:
    """Write the state as a NumPy archive: its arrays by group and name, and everything else as JSON."""
    facts = {
        "history": {epoch: asdict(record) for epoch, record in state.history.items()},
        "setup": state.setup,
        "ranks": [rank.facts for rank in state.ranks],
        "origin": state.origin,
        "updated": state.updated,
        "dumps": state.dumps,
        "old_pass": state.old_pass,
    }
    arrays = {"format": np.array(STATE_FORMAT), "updates": np.array(state.updates)}
    arrays["facts"] = np.frombuffer(json.dumps(facts, sort_keys=True, default=str).encode(), np.uint8)
    groups = {"slots": state.slots, "trained": state.trained}
    groups |= {f"rank{number}": rank.arrays for number, rank in enumerate(state.ranks)}
    arrays |= {f"{group}/{name}": members[name] for group, members in groups.items() for name in sorted(members)}
    with path.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def read_state(prefix: str, *, with_arrays: bool = True) -> TrainingState | None:
    """Read a checkpoint's state file. Return None if it has none, as RETURNN's checkpoints do not."""
    path = prefix + STATE
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as arrays:
            if (version := int(arrays["format"])) <= STATE_FORMAT:
                return _parse(arrays, version, with_arrays=with_arrays)
    except FileNotFoundError:
        return None
    except (
        OSError,
        ValueError,
        KeyError,
        EOFError,
        TypeError,
        RuntimeError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise CheckpointError(f"{path}: is damaged. Restore it, or remove it to restart the optimizer.") from error
    raise NewerFormatError(f"{path}: has format {version}, from a newer tfengine. Upgrade tfengine.")


def _parse(arrays: Any, version: int, *, with_arrays: bool) -> TrainingState:
    """Build the state from the open archive, with defaults for what older formats lack."""

    def group(name: str) -> Arrays:
        return {key.partition("/")[2]: arrays[key] for key in arrays if with_arrays and key.startswith(f"{name}/")}

    facts = json.loads(arrays["facts"].tobytes()) if version > 1 else {"history": {}, "setup": {}, "ranks": []}
    return TrainingState(
        int(arrays["updates"]),
        group("slots"),
        {int(epoch): EpochRecord(**record) for epoch, record in facts["history"].items()},
        facts["setup"],
        [RankState(own, group(f"rank{number}")) for number, own in enumerate(facts["ranks"])],
        group("trained"),
        facts.get("origin"),
        facts.get("updated", sorted({key.split("/", 1)[1].rsplit("/", 2)[0] for key in arrays if "slots/" in key})),
        facts.get("dumps", {}),
        facts.get("old_pass"),
        version,
    )
