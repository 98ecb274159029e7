"""Cut the model out of a published config, whose other statements refer to its authors' cluster."""

import ast
import re
import symtable

ROOTS = [
    "network",
    "get_network",
    "extern_data",
    "num_inputs",
    "num_outputs",
    "target",
    "search_output_layer",
    "behavior_version",
    "flat_net_construction",
    "setrecursionlimit",
]
DROPPED = ("load_on_init", "vocab")  # dict entries that name files on the authors' cluster
REFUSED = r"""(?x)\b(subprocess|socket|urllib|requests|shutil|pathlib|ctypes|__import__|from\ os\b|OpCodeCompiler
|os\.(?!path\b|environ\b)\w+|(open|exec|File|write\w*|save|savez\w*|savetxt|tofile|dump)\(|hdf_dump|sprint_opts)"""
ENDING = """
use_tensorflow = True
if "get_network" in globals():  # take the network that pretraining ends with
    network = {k: v for k, v in globals().pop("get_network")(epoch=9999).items() if not k.startswith("#")}
"""


class NotSeparableError(Exception):
    """The model itself opens files or starts programs, so it is not run."""


def global_names(table: symtable.SymbolTable) -> set[str]:
    """Return the global names that a scope and its inner scopes read."""
    names = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return names.union(*map(global_names, table.get_children()))


def changed_names(node: ast.AST, functions: dict[str, ast.FunctionDef]) -> set[str]:
    """Return the global names that a statement may bind or alter, also through the functions it calls."""
    if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        return {node.name, *re.findall(r"layer_class = '(\w+)'", ast.unparse(node))}
    names: set[str] = set()
    for part in ast.walk(node):
        if isinstance(part, ast.alias):
            names.add(part.asname or part.name.split(".")[0])
        elif isinstance(part, (ast.Name, ast.Subscript, ast.Attribute)) and not isinstance(part.ctx, ast.Load):
            names.update(re.findall(r"^\w+", ast.unparse(part)))
        elif isinstance(part, ast.Expr) and isinstance(part.value, ast.Call):  # a call made for its effect
            first, *rest = re.findall(r"\w+", ast.unparse(part.value.func))
            altered = [first] if rest else [arg.id for arg in part.value.args if isinstance(arg, ast.Name)]
            names.update(set(rest) & set(ROOTS) if first in ("print", "os", "sys") else altered)
        elif isinstance(part, ast.Call) and (function := functions.get(ast.unparse(part.func))):
            others = {name: other for name, other in functions.items() if other is not function}
            outer = global_names(symtable.symtable(ast.unparse(function), "", "exec"))
            names |= changed_names(ast.Module(function.body, []), {}) & outer
            names.update(*(changed_names(ast.parse(f"{name}()"), others) for name in outer & set(others)))
    return names


def select(body: list[ast.stmt], needed: set[str], functions: dict[str, ast.FunctionDef]) -> list[ast.stmt]:
    """Return the statements that may change one of the `needed` names."""
    kept: list[ast.stmt] = []
    for node in body:
        if isinstance(node, ast.If):
            then, otherwise = select(node.body, needed, functions), select(node.orelse, needed, functions)
            if then or otherwise:
                kept.append(ast.If(node.test, then or [ast.Pass()], otherwise))
        elif changed_names(node, functions) & needed:
            kept.append(node)
    return kept


def cut(source: str) -> str:
    """Return a config with only the top-level statements that its model needs."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Dict):
            pairs = [
                (k, v) for k, v in zip(node.keys, node.values, strict=True) if getattr(k, "value", None) not in DROPPED
            ]
            node.keys, node.values = [k for k, _ in pairs], [v for _, v in pairs]
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)) and ast.get_docstring(node):
            node.body[0] = ast.Pass()
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    defined = set(functions).union(*(changed_names(node, {}) for node in tree.body if isinstance(node, ast.ClassDef)))
    needed, found = set[str](), set(ROOTS)
    while not found <= needed:
        needed |= found
        text = ast.unparse(ast.Module(select(tree.body, needed, functions), []))
        found = global_names(symtable.symtable(text, "", "exec")) | set(re.findall(r"typed_\w+\W+(\w+)", text))
        found |= set(re.findall(r"(\w+)\\?['\"(]", text)) & defined  # named inside strings
    if refused := re.search(REFUSED, text):
        raise NotSeparableError(f"its model needs {refused[0]!r}")
    return text + ENDING
