"""`++key value` pairs from the command line."""

import ast
from collections.abc import Sequence
from typing import Any

from tfengine.errors import ConfigError


def split_overrides(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The other arguments, and the text of each `++key value` or `++key=value`."""
    others, overrides, remaining = [], {}, list(arguments)
    while remaining:
        argument = remaining.pop(0)
        if not argument.startswith("++"):
            others.append(argument)
            continue
        key, equals, text = argument[2:].partition("=")
        if not key.isidentifier():
            raise ConfigError(f'command line: "{argument}" names no config key. Write ++key value.')
        if not equals:
            if not remaining or remaining[0].startswith("++"):
                raise ConfigError(f"command line: {argument} has no value. Write {argument} VALUE.")
            text = remaining.pop(0)
        overrides[key] = text[1:] if text.startswith("+-") else text  # RETURNN's spelling of a negative number
    return others, overrides


def parse_value(key: str, text: str) -> Any:
    """A Python literal, or arithmetic on literals such as `[0.1] * 3`. Anything else, a path say, stays text."""
    try:
        tree = ast.parse(text.strip(), mode="eval")
        if not any(isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Lambda) for node in ast.walk(tree)):
            return eval(compile(tree, key, "eval"), {"__builtins__": {}})
    except (SyntaxError, ValueError, TypeError, ArithmeticError, LookupError):
        pass
    if text.lstrip().startswith(("{", "[")):
        raise ConfigError(f'key "{key}": {text} is no Python literal. Check its brackets, and quote its strings.')
    return text
