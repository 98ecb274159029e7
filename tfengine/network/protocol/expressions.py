"""Options that hold a Python expression."""

import ast
import copy
import functools
import re
from collections.abc import Mapping
from typing import Any

from tfengine.errors import OptionError
from tfengine.network.protocol.logits import WITH_LOGITS

_CARRYING = "__carrying"
_ELEMENTWISE = {
    *("source", "max_len_from", "safe_log", "safe_exp", "where_bc", "stop_gradient", "identity", "cast", "to_float"),
    *("exp", "log", "log1p", "sqrt", "rsqrt", "square", "pow", "abs", "sign", "floor", "ceil", "round", "sin", "cos"),
    *("tanh", "sigmoid", "log_sigmoid", "relu", "relu6", "elu", "selu", "gelu", "swish", "softplus", "softsign"),
    *("maximum", "minimum", "clip_by_value"),
}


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


def is_elementwise(formula: str, option: str) -> bool:
    """Then it does not matter which axes the values have."""
    nodes = list(ast.walk(parsed(formula, option)))
    calls = [(ast.unparse(node.func).rpartition(".")[2], node.keywords) for node in nodes if isinstance(node, ast.Call)]
    if any(isinstance(node, ast.Subscript | ast.MatMult | ast.IfExp | ast.BoolOp) for node in nodes):
        return False
    return all(name in _ELEMENTWISE and not keywords for name, keywords in calls)


def evaluate(formula: str, option: str, names: Mapping[str, Any]) -> Any:
    """In the formula, `tf.nn.softmax`, `tf.sigmoid` and the like carry their logits."""
    tree = _CarryLogits().visit(copy.deepcopy(parsed(formula, option)))
    return eval(compile(ast.fix_missing_locations(tree), f"<{option}>", "eval"), {**names, _CARRYING: WITH_LOGITS})


class _CarryLogits(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        name = re.fullmatch(r"tf\.(?:nn\.|math\.)?(\w+)", ast.unparse(node.func))
        if name and name[1] in WITH_LOGITS and node.args and all(given.arg == "axis" for given in node.keywords):
            node.func = ast.Subscript(ast.Name(_CARRYING, ast.Load()), ast.Constant(name[1]), ast.Load())
        return node
