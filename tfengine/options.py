"""Turn a user's dict into a dataclass, checking names and types against the dataclass's own fields."""

import dataclasses
import functools
import inspect
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from tfengine.errors import ConfigError, OptionError, suggest

T = TypeVar("T")

_TYPE_NAMES: dict[Any, str] = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    type(None): "None",
    Sequence: "a list",
    Mapping: "a dict",
    Callable: "a function",
}


class _MismatchError(Exception):
    """A value does not have the annotated type."""


@functools.cache
def option_types(cls: type) -> dict[str, Any]:
    """Return the type annotation of each option of a dataclass, by name."""
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls) if field.init}


def parse_options(cls: type[T], options: Mapping[str, Any], *, also_known: Sequence[str] = ()) -> T:
    """Build the dataclass `cls` from a user's dict, or raise an `OptionError`.

    `also_known` has further names to suggest for a misspelled option.
    """
    annotations = option_types(typing.cast(type, cls))
    for name in options:
        if name not in annotations:
            raise OptionError(str(name), f"unknown or unsupported. {suggest(name, [*annotations, *also_known])}")
    for field in dataclasses.fields(typing.cast(Any, cls)):
        required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
        if field.init and required and field.name not in options:
            raise OptionError(field.name, f"missing. Set it to {describe_type(annotations[field.name])}.")
    return cls(**{name: check_option(name, value, annotations[name]) for name, value in options.items()})


def parse_nested(option: str, cls: type[T], options: Mapping[str, Any]) -> T:
    """Call `parse_options` on a dict that is the value of `option`, and name that option in errors."""
    try:
        return parse_options(cls, options)
    except OptionError as error:
        raise OptionError(option, f'entry "{error.option}": {error.problem}') from None


def check_option(name: str, value: Any, annotation: Any) -> Any:
    """Return `value` converted to the annotated type, or raise an `OptionError`.

    Sequences become tuples, and NumPy scalars become plain numbers.
    """
    try:
        return _convert(value, annotation)
    except _MismatchError:
        raise OptionError(name, f"expected {describe_type(annotation)}, found {reprlib.repr(value)}.") from None


def check_range(options: object, *names: str, least: float, below: float = float("inf")) -> None:
    """Raise unless each named option is None or lies in [least, below). Lists and dicts are checked item by item."""
    for name in names:
        value = getattr(options, name)
        if isinstance(value, Mapping):
            items = list(value.values())
        elif isinstance(value, tuple):
            items = list(value)
        else:
            items = [value]
        for item in items:
            if isinstance(item, int | float) and not least <= item < below:
                limit = f" and below {below:g}" if below != float("inf") else ""
                raise OptionError(name, f"must be at least {least:g}{limit}, found {value}.")


def call_with(key: str, function: Callable[..., T], /, **arguments: Any) -> T:
    """Call the user's function from the config key `key`. If its signature does not fit, the error names that key."""
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError as error:
        wanted = f"the keyword arguments {', '.join(arguments)}" if arguments else "no arguments"
        name = getattr(function, "__name__", "it")
        raise ConfigError(f'key "{key}": {name} has to take {wanted} ({error}).') from None
    return function(**arguments)


def call_with_accepted(key: str, function: Callable[..., T], offered: Mapping[str, Any]) -> T:
    """Call `call_with` with those of the `offered` keyword arguments that the function accepts."""
    parameters = inspect.signature(function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return call_with(key, function, **{name: offered[name] for name in offered if takes_all or name in parameters})


def _is_union(annotation: Any) -> bool:
    return typing.get_origin(annotation) in (typing.Union, types.UnionType)


def _convert(value: Any, annotation: Any) -> Any:
    """Convert a value to an annotated type, recursively, or raise a `_MismatchError`."""
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if isinstance(value, np.generic):
        value = value.item()
    if annotation is Any:
        return value
    if _is_union(annotation):
        # The value's own type goes first, so that 1 stays a number in `bool | int`.
        for choice in sorted(arguments, key=lambda choice: choice is not type(value)):
            try:
                return _convert(value, choice)
            except _MismatchError:
                continue
    elif origin is Literal:
        for choice in arguments:
            if choice == (value.lower() if isinstance(value, str) else value):
                return choice
    elif origin in (Sequence, list, tuple):
        if isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim):
            kind = arguments[0] if len(set(arguments) - {...}) == 1 else Any
            items = [_convert(item, kind) for item in value]
            return items if origin is list else tuple(items)
    elif origin is Mapping:
        if isinstance(value, Mapping):
            key_type, value_type = arguments or (Any, Any)
            return {_convert(key, key_type): _convert(item, value_type) for key, item in value.items()}
    else:
        return _convert_plain(value, origin)
    raise _MismatchError


def _convert_plain(value: Any, kind: type) -> Any:
    """Convert a value to a type without parameters. 0 and 1 count as booleans, and 3.0 as an integer."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if kind is bool and isinstance(value, int) and value in (0, 1):
        return bool(value)
    if is_number and kind is float:
        return float(value)
    if is_number and kind is int and float(value).is_integer():
        return int(value)
    if kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if kind is not int and isinstance(value, kind):
        return value
    raise _MismatchError


def describe_type(annotation: Any) -> str:
    """Return a type annotation in words for an error message, such as "a whole number or None"."""
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if _is_union(annotation):
        return " or ".join(dict.fromkeys(map(describe_type, arguments)))
    if origin is Literal:
        return f"one of {', '.join(map(repr, arguments))}"
    if origin is Sequence and arguments not in ((), (Any,)):
        return f"a list (each item {describe_type(arguments[0])})"
    if origin is Any:
        return "a value"
    return _TYPE_NAMES.get(origin) or f"a {origin.__name__}"
