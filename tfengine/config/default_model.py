"""Where a training keeps its checkpoints if the config sets no `model`."""

import secrets
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfengine.config.digests import Digest

_OF_ONE_CALL = {
    *("task", "num_epochs", "load_epoch", "epoch", "log", "log_verbosity", "device", "accept_changed_setup"),
    *("early_stopping_patience", "early_stopping_min_delta", "best_epoch_measure"),
}
_tokens: dict[int, tuple[object, str]] = {}
"""By id. Each holds its object, so that no other gets that id."""


def model_of_file(path: str) -> str:
    """Configs of one name in different folders get different models."""
    file = Path(path).absolute()
    folder = file.parent.resolve()
    mark = "" if folder == Path.cwd().resolve() else f"-{zlib.crc32(bytes(folder)):08x}"
    return f"models/{file.stem}{mark}/model"


def model_of_dict(keys: Mapping[str, Any]) -> str:
    """Equal dicts get the same model, so that a second call resumes it or loads it, and others get their own.

    An object that cannot be compared, such as a finished dataset, is equal only to itself, in this process.
    """
    shaping = {key: keys[key] for key in sorted(keys.keys() - _OF_ONE_CALL) if keys[key] is not None}
    digest = Digest(shaping, {}, read_files=False)
    tokens = [_tokens.setdefault(id(item), (item, secrets.token_hex(8)))[1] for item in digest.opaque]
    return f"models/{Digest([str(digest), tokens], {}, read_files=False)}/model"
