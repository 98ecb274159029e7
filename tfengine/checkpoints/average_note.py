"""The file `<checkpoint>.sources.json`, which lists the checkpoints in an average and the epoch of its network."""

import json
from collections.abc import Sequence
from pathlib import Path

from tfengine.errors import CheckpointError
from tfengine.files import atomic_path

AVERAGE = ".average"
_NOTE, _FORMAT = ".sources.json", 1


def write_note(prefix: str, sources: Sequence[str], epoch: int) -> None:
    """Record that the checkpoint `prefix` is the average of `sources`, of which the last is from `epoch`."""
    with atomic_path(prefix + _NOTE) as scratch:
        scratch.write_text(json.dumps({"format": _FORMAT, "epoch": epoch, "checkpoints": sources}, indent=1) + "\n")


def is_average(prefix: str) -> bool:
    return Path(prefix + _NOTE).is_file()


def epoch_of_average(prefix: str) -> int:
    """Return the last epoch that went into an average, or 0 for a checkpoint that is not one."""
    if not is_average(prefix):
        return 0
    try:
        note = json.loads(Path(prefix + _NOTE).read_bytes())
        if (version := note["format"]) <= _FORMAT:
            return int(note["epoch"])
    except (OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError):
        raise CheckpointError(f"{prefix}{_NOTE}: is damaged. Run tfengine average again.") from None
    raise CheckpointError(f"{prefix}{_NOTE}: has format {version}, from a newer tfengine. Upgrade tfengine.")
