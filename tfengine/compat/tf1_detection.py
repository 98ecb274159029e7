"""Detect code that was written for TensorFlow 1, by the names that it uses."""

import ast
import functools
import importlib
import re
from collections.abc import Iterator
from typing import Any

from tfengine.backend import load_tensorflow

_TF_NAME = re.compile(r"(?<![\w.])(?:tf|tensorflow)((?:\.[A-Za-z_]\w*)+)")
_KERAS_NAMES = (".keras", ".layers", ".initializers", ".losses", ".optimizers", ".metrics")


def tensorflow_for(tree: ast.Module | None, formula: str = "") -> Any:
    """Return the module that `tensorflow` stands for in a file (given as its syntax tree) or in one of its formulas.

    That is the real module, unless the code uses a name that only TensorFlow 1 has.
    """
    if (tree and _uses_tf1_names(tree)) or any(map(_is_tf1_name, _TF_NAME.findall(formula))):
        return importlib.import_module("tfengine.compat.legacy.tf1").tensorflow_1()
    return load_tensorflow()


@functools.lru_cache(maxsize=32)
def _uses_tf1_names(tree: ast.Module) -> bool:
    return any(map(_is_tf1_name, set(_tf_names_in(tree, tf_is_tensorflow=True))))


def _tf_names_in(scope: ast.AST, *, tf_is_tensorflow: bool) -> Iterator[str]:
    """Yield the dotted names after `tf` in a module or function, including those in formulas.

    Names do not count where `tf` is bound to something else than `tensorflow`, such as `compat.v1`.
    """
    pending = list(ast.iter_child_nodes(scope))
    functions, names = [], []
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef):
            functions.append(node)
        elif isinstance(node, ast.alias) and node.asname == "tf":
            tf_is_tensorflow = node.name == "tensorflow"
        elif isinstance(node, ast.Name) and node.id == "tf" and isinstance(node.ctx, ast.Store):
            tf_is_tensorflow = False
        elif isinstance(node, ast.Attribute) and (match := _TF_NAME.fullmatch(ast.unparse(node))):
            names.append(match[1])
        elif isinstance(node, ast.Constant) and "source(" in str(node.value):
            yield from _TF_NAME.findall(str(node.value))
        else:
            pending += ast.iter_child_nodes(node)
    if tf_is_tensorflow:
        yield from names
    for function in functions:
        yield from _tf_names_in(function, tf_is_tensorflow=tf_is_tensorflow)


def _is_tf1_name(dotted: str) -> bool:
    """Return whether a name such as ".nn.dynamic_rnn" resolves further in `tf.compat.v1` than in `tf`."""
    if dotted.startswith(".contrib"):  # TensorFlow 2 has it in neither place
        return True
    if dotted.startswith(_KERAS_NAMES):  # looking these up would import Keras
        return False
    real = load_tensorflow()
    parts = dotted.split(".")[1:]
    return _count_resolved(real.compat.v1, parts) > _count_resolved(real, parts)


def _count_resolved(module: Any, parts: list[str]) -> int:
    for depth, name in enumerate(parts):
        module = getattr(module, name, None)
        if module is None:
            return depth
    return len(parts)
