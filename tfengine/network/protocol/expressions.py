"""Inspect and evaluate options that hold a Python expression. `option` is that option's name, for errors."""

import ast
import copy
import functools
import re
from collections.abc import Mapping
from typing import Any

from tfengine.errors import OptionError
from tfengine.network.protocol.logits import WITH_LOGITS

_FUNCTIONS_NAME = "__with_logits"
_ELEMENTWISE = {
    *("source", "max_len_from", "safe_log", "safe_exp", "where_bc", "stop_gradient", "identity", "cast", "to_float"),
    *("exp", "log", "log1p", "sqrt", "rsqrt", "square", "pow", "abs", "sign", "floor", "ceil", "round", "sin", "cos"),
    *("tanh", "sigmoid", "log_sigmoid", "relu", "relu6", "elu", "selu", "gelu", "swish", "softplus", "softsign"),
    *("maximum", "minimum", "clip_by_value"),
}


@functools.lru_cache(1024)
def _parse(formula: str, option: str) -> ast.Expression:
    try:
        return ast.parse(formula.strip(), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise OptionError(
            option, f"is not a Python expression: {getattr(error, 'msg', 'it is nested too deeply')}."
        ) from None


def free_names(formula: str, option: str) -> set[str]:
    """Return the names that the formula uses without defining them."""
    used, bound = set(), set()
    for node in ast.walk(_parse(formula, option)):
        if isinstance(node, ast.arg):
            bound.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            used.add(node.id)
        elif isinstance(node, ast.Name):
            bound.add(node.id)
    return used - bound


def is_elementwise(formula: str, option: str) -> bool:
    """Return whether the formula is known to work element by element, so that the order of axes does not matter."""
    for node in ast.walk(_parse(formula, option)):
        if isinstance(node, ast.Subscript | ast.MatMult | ast.IfExp | ast.BoolOp):
            return False
        if isinstance(node, ast.Call):
            function = ast.unparse(node.func).rpartition(".")[2]
            if function not in _ELEMENTWISE or node.keywords:
                return False
    return True


def constant_factor(formula: str, option: str, operand: str, names: Mapping[str, Any]) -> float | None:
    """Return the number by which the formula multiplies the expression `operand`, if that is all it does.

    The number may be calculated from literals and from `names`.
    """
    root = _parse(formula, option).body
    if not isinstance(root, ast.BinOp) or not isinstance(root.op, ast.Mult | ast.Div):
        return None
    if ast.unparse(root.left) == operand:
        number = root.right
    elif ast.unparse(root.right) == operand and isinstance(root.op, ast.Mult):
        number = root.left
    else:
        return None
    kinds = ast.Constant | ast.Name | ast.BinOp | ast.UnaryOp | ast.operator | ast.unaryop | ast.Load
    if not all(isinstance(node, kinds) for node in ast.walk(number)):
        return None
    numbers = {name: value for name, value in names.items() if isinstance(value, int | float)}
    try:
        value = float(evaluate(ast.unparse(number), option, numbers))
        return value if isinstance(root.op, ast.Mult) else 1 / value
    except (ArithmeticError, NameError, TypeError, ValueError):  # left to the layer, which reports it
        return None


def evaluate(formula: str, option: str, names: Mapping[str, Any]) -> Any:
    """Evaluate the formula with these `names`. In it, `tf.nn.softmax` and the like attach their logits."""
    tree = _AttachLogits().visit(copy.deepcopy(_parse(formula, option)))
    return eval(
        compile(ast.fix_missing_locations(tree), f"<{option}>", "eval"), {**names, _FUNCTIONS_NAME: WITH_LOGITS}
    )


class _AttachLogits(ast.NodeTransformer):
    """Redirects calls such as `tf.nn.softmax(x)` to the functions of `WITH_LOGITS`."""

    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        name = re.fullmatch(r"tf\.(?:nn\.|math\.)?(\w+)", ast.unparse(node.func))
        if name and name[1] in WITH_LOGITS and node.args and all(given.arg == "axis" for given in node.keywords):
            node.func = ast.Subscript(ast.Name(_FUNCTIONS_NAME, ast.Load()), ast.Constant(name[1]), ast.Load())
        return node
