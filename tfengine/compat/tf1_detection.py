"""Tell whether code was written for TensorFlow 1, by the names that it uses."""

import ast
import functools
import importlib
import re
from collections.abc import Iterator
from typing import Any

from tfengine.backend import load_tensorflow
from tfengine.config.source import ConfigSource
from tfengine.errors import ConfigError

_USE = re.compile(r"(?<![\w.])(?:tf|tensorflow)((?:\.[A-Za-z_]\w*)+)")


def tensorflow_for(path: str | None, formula: str = "") -> Any:
    """What plain `tensorflow` means in this file: the real module, unless it lacks a name that version 1 has."""
    if (path and _file_is_tf1(path)) or any(map(_is_tf1_name, _USE.findall(formula))):
        return importlib.import_module("tfengine.compat.legacy.tf1").tensorflow_1()
    return load_tensorflow()


@functools.cache
def _file_is_tf1(path: str) -> bool:
    try:
        tree = ConfigSource(path).tree
    except ConfigError:
        return False
    return any(map(_is_tf1_name, set(_uses(tree, is_plain=True))))


def _uses(scope: ast.AST, *, is_plain: bool) -> Iterator[str]:
    """The dotted names after `tf`, also in formulas. Where an import binds `tf` to `compat.v1`, they do not count."""
    pending, functions, found = list(ast.iter_child_nodes(scope)), [], []
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef):
            functions.append(node)
        elif isinstance(node, ast.alias) and node.asname == "tf":
            is_plain = node.name == "tensorflow"
        elif isinstance(node, ast.Name) and node.id == "tf" and isinstance(node.ctx, ast.Store):
            is_plain = False
        elif isinstance(node, ast.Attribute) and (use := _USE.fullmatch(ast.unparse(node))):
            found.append(use[1])
        elif isinstance(node, ast.Constant) and "source(" in str(node.value):
            yield from _USE.findall(str(node.value))
        else:
            pending += ast.iter_child_nodes(node)
    yield from found if is_plain else ()
    for function in functions:
        yield from _uses(function, is_plain=is_plain)


def _is_tf1_name(dotted: str) -> bool:
    def depth_in(module: Any) -> int:
        names = dotted.split(".")[1:]
        for depth, name in enumerate(names):
            if (module := getattr(module, name, None)) is None:
                return depth
        return len(names)

    real = load_tensorflow()
    # "contrib" is in neither, and asking for Keras would import it.
    is_lazy = dotted.startswith((".keras", ".layers", ".initializers", ".losses", ".optimizers", ".metrics"))
    return dotted.startswith(".contrib") or (not is_lazy and depth_in(real.compat.v1) > depth_in(real))
