"""The text cleaners that the options `orth_post_process` and `targets_post_process` name."""

import ast
import functools
import reprlib
from collections.abc import Callable
from typing import Any

from tfengine.errors import OptionError


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def _remove_characters(characters: str, text: str) -> str:
    return collapse_whitespace(text.translate(dict.fromkeys(map(ord, characters), " ")))


def _replace(old: str, new: str, text: str) -> str:
    return text.replace(old, new)


_NAMED: dict[str, list[Callable[[str], str]]] = {
    "lowercase": [str.lower],
    "collapse_whitespace": [collapse_whitespace],
    "basic_cleaners": [str.lower, collapse_whitespace],
}


class Cleaner:
    """A function from text to text, made from `spec`: None, a function, a name, or a list of these.

    A string is parsed, never executed. `option` is the name for an error message.
    """

    def __init__(self, option: str, spec: Any) -> None:
        try:
            self._steps = _parse_steps(spec)
        except (ValueError, SyntaxError):
            raise OptionError(
                option,
                f"{reprlib.repr(spec)} is unknown or unsupported. Give a function from text to text, or choose from: "
                f"{', '.join(_NAMED)}, get_remove_chars('...'), get_replace('old', 'new').",
            ) from None

    def __call__(self, text: str) -> str:
        for step in self._steps:
            text = step(text)
        return text


def _parse_steps(spec: Any) -> list[Callable[[str], str]]:
    """Return the functions that `spec` names, in order. Raises a `ValueError` if it is unknown."""
    match spec:
        case None | "":
            return []
        case str():
            return _parse_steps(ast.parse(spec.strip(), mode="eval").body)
        case [*items] | ast.Tuple(items) | ast.List(items):
            return [step for item in items for step in _parse_steps(item)]
        case ast.Name(name) if name in _NAMED:
            return _NAMED[name]
        case ast.Call(ast.Name("get_remove_chars"), [argument], []):
            return [functools.partial(_remove_characters, "".join(map(str, ast.literal_eval(argument))))]
        case ast.Call(ast.Name("get_replace"), [ast.Constant(str(old)), ast.Constant(str(new))], []):
            return [functools.partial(_replace, old, new)]
        case _ if callable(spec):
            return [spec]
    raise ValueError(spec)
