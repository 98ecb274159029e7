"""Options that hold a Python expression."""

import ast
import functools

from tfengine.errors import OptionError


@functools.lru_cache(1024)
def parsed(formula: str, option: str) -> ast.Expression:
    try:
        return ast.parse(formula.strip(), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise OptionError(
            option, f"is no Python expression: {getattr(error, 'msg', 'it is nested too deeply')}."
        ) from None


def free_names(formula: str, option: str) -> set[str]:
    nodes = list(ast.walk(parsed(formula, option)))
    names = {(node.id, isinstance(node.ctx, ast.Load)) for node in nodes if isinstance(node, ast.Name)}
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)} | {name for name, loads in names if not loads}
    return {name for name, _ in names} - bound
