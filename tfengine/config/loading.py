"""Run a config file."""

import logging
import sys
import types
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tfengine.config.config import Config
from tfengine.config.settings import known_keys
from tfengine.config.source import ConfigSource
from tfengine.errors import ConfigError, explain, nearest

MODULE_NAME = "__tfengine_config__"
FROM_DICT = "<dict>"
"""The path of a config that has no file."""
log = logging.getLogger(__name__)


def load_config(path: str, overrides: Mapping[str, str] | None = None, *, rank: int = 0, num_ranks: int = 1) -> Config:
    """Run the file, then apply the overrides."""
    tree = ConfigSource(path).tree
    config = Config(path=path, overrides=overrides, rank=rank, num_ranks=num_ranks)
    # A real module, so that dataclasses and pickle can find what the file defines.
    module = sys.modules[MODULE_NAME] = types.ModuleType(MODULE_NAME)
    config.typed_dict = vars(module)
    config.typed_dict.update(config=config, __config__=config, __file__=str(Path(path).absolute()))
    if (folder := str(Path(path).absolute().parent)) not in sys.path:
        sys.path.append(folder)  # so that it can import the files beside it, wherever the command is run
    try:
        exec(compile(tree, path, "exec"), config.typed_dict)
    except Exception as error:
        raise ConfigError(explain(error)) from error
    config.apply_overrides()
    return config


def config_from_dict(keys: Mapping[str, Any], *, rank: int = 0, num_ranks: int = 1) -> Config:
    config = Config(path=FROM_DICT, rank=rank, num_ranks=num_ranks)
    config.update(keys)
    return config


def _warn_of_keys_in_dict(keys: Iterable[str]) -> None:
    """A dict has no helper variables, so every key that is not ours is a slip."""
    for key in sorted(set(keys) - (known := known_keys())):
        hint = f' Did you mean "{match}"?' if (match := nearest(key, known)) else ""
        log.warning(f'{FROM_DICT}: key "{key}" is unknown and has no effect.{hint}')


def warn_of_unknown_keys(config: Config) -> None:
    """Name the keys that nothing reads and that look like a slip."""
    if config.path == FROM_DICT:
        return _warn_of_keys_in_dict(config.typed_dict)
    source = ConfigSource(config.path)
    for key, hint in source.unused_keys(config).items():
        if source.line_of_key(key) is None:
            log.warning(f'command line: key "{key}" is unknown and has no effect.{hint}')
        elif hint:
            log.warning(f'{config.path}: key "{key}" is unknown and has no effect.{hint}')
