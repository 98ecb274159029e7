"""The object that a config file sees as `config`."""

from __future__ import annotations

import builtins
import re
from collections.abc import Mapping
from typing import Any

from tfengine.config.overrides import parse_value
from tfengine.config.source import ConfigSource
from tfengine.errors import ConfigError, OptionError
from tfengine.options import check_option

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Config:
    """The keys of a config. A config file sees this object as the global ``config``.

    While the file runs, ``++key value`` from the command line supplies any key that the file has not set yet.
    Afterwards it replaces whatever the file set.

    :ivar typed_dict: The keys and their values. This is also the global namespace of the config file.
    :ivar rank: This process's rank, from 0.
    :ivar num_ranks: The number of ranks.
    :ivar path: The path of the config file.
    """

    LOOKUPS = frozenset(["has", "typed_value", "opt_typed_value", "value", "int", "float", "bool", "is_true", "list"])

    def __init__(
        self,
        *,
        path: str = "config",
        overrides: Mapping[str, Any] | None = None,
        rank: builtins.int = 0,
        num_ranks: builtins.int = 1,
    ) -> None:
        self.path, self.rank, self.num_ranks = path, rank, num_ranks
        self.source: ConfigSource | None = None
        """The parsed file, or None for a config that was given as a dict."""
        self.typed_dict: dict[str, Any] = {}
        self.overrides = dict(overrides or {})  # texts to parse or, from Python, finished values
        self.replaced: dict[str, Any] = {}  # what the config itself has set the overridden keys to
        self.keys_asked_for: builtins.set[str] = builtins.set()
        self.overrides_read: builtins.set[str] = builtins.set()  # the overrides whose values the file has looked up
        # What had been looked up, and what had been assigned, when the file finished running.
        self.asked_by_file: builtins.set[str] = builtins.set()
        self.assigned_by_file: builtins.set[str] = builtins.set()
        self.tunable: dict[str, Any] = {}  # the keys that hold a HyperParam, as the file has set them
        self.default_model = "models/model"

    def override_for(self, key: str, replaced: Any) -> Any:
        """Return the value of ``++key``, parsed as the same kind of value as the one that it replaces.

        :meta private:
        """
        text = self.overrides[key]
        if not isinstance(text, str):
            return text
        if isinstance(replaced, str) and text != "None" and not text.lstrip().startswith(("{", "[")):
            return text
        if isinstance(replaced, builtins.bool) and text.lower() in _BOOLEANS:
            return _BOOLEANS[text.lower()]
        return parse_value(key, text)

    def has(self, key: str) -> builtins.bool:
        """Return whether the file or the command line has set the key, even to None."""
        self.keys_asked_for.add(key)
        return key in self.typed_dict or key in self.overrides

    def set(self, key: str, value: Any) -> None:
        """Set a key. This also discards any override of it from the command line."""
        self.overrides.pop(key, None)
        self.typed_dict[key] = value

    def update(self, values: Mapping[str, Any]) -> None:
        """Call :meth:`set` for each entry of a dict."""
        for key, value in values.items():
            self.set(key, value)

    def typed_value(self, key: str, default: Any = None) -> Any:
        """Return the key's value without conversion, or ``default`` if the key is not set.

        An override is parsed as a Python literal if it is one, and otherwise stays a string.
        """
        if not self.has(key):
            return default
        if key in self.typed_dict:
            return self.typed_dict[key]
        self.overrides_read.add(key)
        return self.override_for(key, None)

    opt_typed_value = typed_value

    def value(self, key: str, default: Any = None) -> Any:
        """Return the key's value as a string, or ``default`` if it is unset or None. A list is joined with commas."""
        value = self.typed_value(key)
        if value is None:
            return default
        if isinstance(self.overrides.get(key), str) and value == parse_value(key, self.overrides[key]):
            return self.overrides[key]
        return ",".join(map(str, value)) if isinstance(value, builtins.list | tuple) else str(value)

    def int(self, key: str, default: Any = None) -> Any:
        """Return the key's value as an integer, or ``default`` if it is unset or None.

        :raises ConfigError: If the value is not an integer or the text of one.
        """
        return self.checked(key, builtins.int, default)

    def float(self, key: str, default: Any = None) -> Any:
        """Return the key's value as a float, or ``default`` if it is unset or None.

        :raises ConfigError: If the value is not a number or the text of one.
        """
        return self.checked(key, builtins.float, default)

    def bool(self, key: str, default: Any = None) -> Any:
        """Return the key's value as a boolean, or ``default`` if it is unset or None.

        The words true, yes, on, false, no and off are understood in any case.

        :raises ConfigError: If the value is not a boolean or such a word.
        """
        return self.checked(key, builtins.bool, default)

    def is_true(self, key: str, default: builtins.bool = False) -> builtins.bool:
        """Return whether the key's value, of any type, is truthy. The words false, no and off count as False."""
        value = self.typed_value(key, default)
        return _BOOLEANS.get(value.lower(), builtins.bool(value)) if isinstance(value, str) else builtins.bool(value)

    def list(self, key: str, default: Any = None) -> Any:
        """Return the key's value as a list, or ``default`` (or an empty list) if it is unset or None.

        A single value becomes a list of one. A string from the command line is split at commas.
        """
        value = self.typed_value(key)
        if value is None:
            return default or []
        if isinstance(value, str) and key in self.overrides:
            return value.split(",")
        return builtins.list(value) if isinstance(value, builtins.list | tuple) else [value]

    def checked(self, key: str, annotation: Any, default: Any = None) -> Any:
        """Return the key's value, validated against a type annotation. Text such as "0.1" or "true" is parsed.

        :meta private:
        """
        value = self.typed_value(key)
        if value is None:
            return default
        candidates = [value]
        if isinstance(value, str):
            plain = value.lstrip("0") if value.isdigit() else value  # epochs are spelled 001 in file names
            candidates.append(
                _BOOLEANS[value.lower()] if value.lower() in _BOOLEANS else parse_value(key, plain or "0")
            )
        elif key in self.overrides and not isinstance(value, Mapping):
            candidates.append(self.overrides[key])
        elif isinstance(value, builtins.list | tuple) and len(value) == 1:
            candidates.append(value[0])
        problems = []
        for candidate in candidates:
            try:
                return check_option(key, candidate, annotation)
            except OptionError as error:
                problems.append(error.problem)
        raise self.error(key, problems[0])

    def error(self, key: str, problem: str) -> ConfigError:
        """Return an error about one key, which says where the key was set.

        :meta private:
        """
        return ConfigError(self.with_source(f'key "{key}": {problem}'))

    def with_source(self, message: str) -> str:
        """Prefix a message with the config's path or, if it is about an overridden key, with "command line".

        :meta private:
        """
        named = re.match(r'key "(\w+)"', message)
        return f"{'command line' if named and named[1] in self.overrides else self.path}: {message}"
