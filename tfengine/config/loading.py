"""Run a config file."""

import sys
import types
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any

from tfengine.config.config import Config
from tfengine.config.default_model import model_of_dict, model_of_file
from tfengine.config.keys.settings import known_keys
from tfengine.config.source import ConfigSource
from tfengine.errors import ConfigError, explain

MODULE_NAME = "__tfengine_config__"
FROM_DICT = "<dict>"
"""The path of a config that has no file."""


def load_config(
    file: str | ConfigSource,
    overrides: Mapping[str, Any] | None = None,
    *,
    rank: int = 0,
    num_ranks: int = 1,
    builtins: dict[str, Any] | None = None,
) -> Config:
    """Run a config file, given as a path or as its parsed source, and then apply the overrides.

    `builtins` replaces Python's own for the file's code.
    """
    source = ConfigSource(file) if isinstance(file, str) else file
    path, tree = source.path, source.tree
    config = Config(path=path, overrides=overrides, rank=rank, num_ranks=num_ranks)
    config.source = source
    config.default_model = model_of_file(path)
    # A real module, so that dataclasses and pickle can find what the file defines.
    module = sys.modules[MODULE_NAME] = types.ModuleType(MODULE_NAME)
    config.typed_dict = vars(module)
    config.typed_dict.update(config=config, __config__=config, __file__=str(Path(path).absolute()))
    if builtins is not None:
        config.typed_dict["__builtins__"] = builtins
    helper_names = config.overrides.keys() - known_keys()
    assignments = _OverridingNamespace(config, helper_names) if helper_names else config.typed_dict
    try:
        exec(compile(tree, path, "exec"), config.typed_dict, assignments)
    except Exception as error:
        raise ConfigError(explain(error)) from error
    config.asked_by_file, config.assigned_by_file = set(config.keys_asked_for), set(config.typed_dict)
    for key in config.overrides:
        # A helper variable that the file has computed from its own override keeps that result.
        is_computed = key in helper_names and key in config.overrides_read and key in config.typed_dict
        if not is_computed:
            _apply_override(config, key)
    return config


def _apply_override(config: Config, key: str) -> None:
    config.replaced[key] = config.typed_dict.get(key)
    config.typed_dict[key] = config.override_for(key, config.replaced[key])


class _OverridingNamespace(MutableMapping[str, Any]):
    """The file's globals, in which each of `names` takes its override as soon as it is assigned.

    These names are the file's helper variables. Whatever it computes from them thus follows the override.
    """

    def __init__(self, config: Config, names: set[str]) -> None:
        self._config, self._names, self._values = config, names, config.typed_dict

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self._names and name in self._config.overrides and name not in self._config.overrides_read:
            value = self._config.override_for(name, value)
        self._values[name] = value

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __delitem__(self, name: str) -> None:
        del self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def config_from_dict(
    keys: Mapping[str, Any], overrides: Mapping[str, Any] | None = None, *, rank: int = 0, num_ranks: int = 1
) -> Config:
    """Return a config with these keys and no file, and apply the overrides."""
    config = Config(path=FROM_DICT, overrides=overrides, rank=rank, num_ranks=num_ranks)
    config.typed_dict.update(keys)
    if not keys.get("model"):
        config.default_model = model_of_dict(keys)
    for key in config.overrides:
        _apply_override(config, key)
    return config
