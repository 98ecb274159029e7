"""Parse `++key value` pairs from the command line."""

import ast
import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tfengine.errors import ConfigError, UserError

_MAX_ITEMS = 1_000_000


def split_overrides(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return the arguments that are no overrides, and the text of each `++key value` or `++key=value` by key."""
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
    """Parse a Python literal, or arithmetic on literals such as `[0.1] * 3`. Any other text is returned as it is."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.strip(), mode="eval")
        if not any(isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Lambda) for node in ast.walk(tree)):
            return _evaluate(key, tree.body)
    except ConfigError:
        raise
    except (SyntaxError, ValueError, TypeError, ArithmeticError, LookupError, RecursionError, MemoryError):
        pass
    if text.lstrip().startswith(("{", "[")):
        raise ConfigError(f'key "{key}": {text} is no Python literal. Check its brackets, and quote its strings.')
    return text


_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def _evaluate(key: str, node: ast.expr | None) -> Any:
    """Evaluate literals and arithmetic without running code. Raises a `ValueError` for any other syntax."""
    match node:
        case ast.Constant(value=value) if value is not Ellipsis:
            return value
        case ast.List(elts=items):
            return [_evaluate(key, item) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_evaluate(key, item) for item in items)
        case ast.Set(elts=items):
            return {_evaluate(key, item) for item in items}
        case ast.Dict(keys=keys, values=values):
            return {_evaluate(key, name): _evaluate(key, item) for name, item in zip(keys, values, strict=True)}
        case ast.UnaryOp(op=op, operand=operand):
            return _OPERATORS[type(op)](_evaluate(key, operand))
        case ast.BinOp(op=op, left=left, right=right):
            one, other = _evaluate(key, left), _evaluate(key, right)
            if _size_of_result(op, one, other) > _MAX_ITEMS:
                raise ConfigError(f'key "{key}": the value would be huge. Check its arithmetic.')
            return _OPERATORS[type(op)](one, other)
    raise ValueError("no literal")


def _size_of_result(op: ast.operator, one: Any, other: Any) -> int:
    """Estimate the size of a power or a repeated sequence before computing it. Other operations give 0."""
    if isinstance(op, ast.Pow) and isinstance(one, int) and isinstance(other, int):
        return one.bit_length() * other * 1000
    count, repeated = (one, other) if isinstance(one, int) else (other, one)
    is_repeated = isinstance(op, ast.Mult) and isinstance(count, int) and isinstance(repeated, Sequence)
    return count * len(repr(repeated)) // 10 + count if is_repeated else 0


def with_task(overrides: Mapping[str, Any], command: str, task: str) -> dict[str, Any]:
    """Add the task that a command implies to its overrides."""
    if overrides.get("task", task) != task:
        raise UserError(f'the command "{command}" contradicts ++task {overrides["task"]}. Keep one of them.')
    return {**overrides, "task": task}
