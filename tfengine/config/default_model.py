"""Choose where a training keeps its checkpoints if the config sets no `model`."""

import secrets
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfengine.config.digests import Digest

_KEYS_THAT_KEEP_THE_MODEL = {
    *("task", "num_epochs", "load_epoch", "epoch", "log", "log_verbosity", "device", "accept_changed_setup"),
    *("early_stopping_patience", "early_stopping_min_delta", "best_epoch_measure"),
}
_tokens: dict[int, tuple[object, str]] = {}
"""A random token for each object that has no checksum, by id. Holding the object keeps its id from being reused."""


def model_of_file(path: str) -> str:
    """Return the default `model` of a config file. Files of the same name in different folders get different ones."""
    file = Path(path).absolute()
    folder = file.parent.resolve()
    suffix = "" if folder == Path.cwd().resolve() else f"-{zlib.crc32(bytes(folder)):08x}"
    return f"models/{file.stem}{suffix}/model"


def model_of_dict(keys: Mapping[str, Any]) -> str:
    """Return the default `model` of a config dict. Equal dicts get the same one, so that a second call resumes.

    An object that has no checksum, such as a finished dataset, is equal only to itself, and only in this process.
    """
    relevant = {key: keys[key] for key in sorted(keys.keys() - _KEYS_THAT_KEEP_THE_MODEL) if keys[key] is not None}
    digest = Digest(relevant, {}, read_files=False)
    tokens = [_tokens.setdefault(id(item), (item, secrets.token_hex(8)))[1] for item in digest.opaque]
    return f"models/{Digest([str(digest), tokens], {}, read_files=False)}/model"
