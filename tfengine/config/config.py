"""The object that a config file sees as `config`."""

from __future__ import annotations

import builtins
import re
from collections.abc import Mapping
from typing import Any

from tfengine.config.overrides import parse_value
from tfengine.errors import ConfigError, OptionError
from tfengine.options import check_option

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Config:
    """A config's keys. `typed_dict` is also the global namespace of the config file.

    While the file runs, a `++key value` from the command line answers for a key that the file has not set yet.
    Afterwards it replaces whatever the file set.
    """

    LOOKUPS = frozenset(["has", "typed_value", "opt_typed_value", "value", "int", "float", "bool", "is_true", "list"])

    def __init__(
        self,
        *,
        path: str = "config",
        overrides: Mapping[str, str] | None = None,
        rank: builtins.int = 0,
        num_ranks: builtins.int = 1,
    ) -> None:
        self.path, self.rank, self.num_ranks = path, rank, num_ranks
        self.typed_dict: dict[str, Any] = {}
        self.overrides = dict(overrides or {})
        self.keys_asked_for: builtins.set[str] = builtins.set()
        self.answered: builtins.set[str] = builtins.set()
        """The overrides whose values the file has asked for."""
        self.asked_by_file: builtins.set[str] = builtins.set()
        self.assigned_by_file: builtins.set[str] = builtins.set()
        self.default_model = "models/model"

    def override_for(self, key: str, replaced: Any) -> Any:
        """The value of `++key`, read as the same kind of value as the one that it replaces."""
        text = self.overrides[key]
        if isinstance(replaced, str) and text != "None" and not text.lstrip().startswith(("{", "[")):
            return text
        if isinstance(replaced, builtins.bool) and text.lower() in _TRUTH:
            return _TRUTH[text.lower()]
        return parse_value(key, text)

    def has(self, key: str) -> builtins.bool:
        self.keys_asked_for.add(key)
        return key in self.typed_dict or key in self.overrides

    def set(self, key: str, value: Any) -> None:
        self.overrides.pop(key, None)
        self.typed_dict[key] = value

    def update(self, values: Mapping[str, Any]) -> None:
        for key, value in values.items():
            self.set(key, value)

    def typed_value(self, key: str, default: Any = None) -> Any:
        """The value as the file gave it."""
        if not self.has(key):
            return default
        if key in self.typed_dict:
            return self.typed_dict[key]
        self.answered.add(key)
        return parse_value(key, self.overrides[key])

    opt_typed_value = typed_value

    def value(self, key: str, default: Any = None) -> Any:
        """The value as text, with the items of a list joined by commas."""
        value = self.typed_value(key)
        if value is None:
            return default
        if key in self.overrides and value == parse_value(key, self.overrides[key]):
            return self.overrides[key]
        return ",".join(map(str, value)) if isinstance(value, builtins.list | tuple) else str(value)

    def int(self, key: str, default: Any = None) -> Any:
        return self.checked(key, builtins.int, default)

    def float(self, key: str, default: Any = None) -> Any:
        return self.checked(key, builtins.float, default)

    def bool(self, key: str, default: Any = None) -> Any:
        return self.checked(key, builtins.bool, default)

    def is_true(self, key: str, default: builtins.bool = False) -> builtins.bool:
        value = self.typed_value(key, default)
        return _TRUTH.get(value.lower(), builtins.bool(value)) if isinstance(value, str) else builtins.bool(value)

    def list(self, key: str, default: Any = None) -> Any:
        value = self.typed_value(key)
        if value is None:
            return default or []
        if isinstance(value, str) and key in self.overrides:
            return value.split(",")
        return builtins.list(value) if isinstance(value, builtins.list | tuple) else [value]

    def checked(self, key: str, annotation: Any, default: Any = None) -> Any:
        """The value as the annotated type. Text such as "0.1" or "true" is read as what it spells."""
        value = self.typed_value(key)
        if value is None:
            return default
        readings = [value]
        if isinstance(value, str):
            plain = value.lstrip("0") if value.isdigit() else value  # epochs are spelled 001 in file names
            readings.append(_TRUTH[value.lower()] if value.lower() in _TRUTH else parse_value(key, plain or "0"))
        elif key in self.overrides and not isinstance(value, Mapping):
            readings.append(self.overrides[key])
        elif isinstance(value, builtins.list | tuple) and len(value) == 1:
            readings.append(value[0])
        problems = []
        for reading in readings:
            try:
                return check_option(key, reading, annotation)
            except OptionError as error:
                problems.append(error.problem)
        raise self.error(key, problems[0])

    def error(self, key: str, problem: str) -> ConfigError:
        """An error about one key, with the place where it was set."""
        return ConfigError(self.placed(f'key "{key}": {problem}'))

    def placed(self, message: str) -> str:
        """The message after the file or, if it begins with a key that is overridden, after "command line"."""
        named = re.match(r'key "(\w+)"', message)
        return f"{'command line' if named and named[1] in self.overrides else self.path}: {message}"
