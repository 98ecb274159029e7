"""Which keys an override reaches through the code of a config file."""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from tfengine.config.config import Config
from tfengine.config.digests import LOOKUP, global_reads, nested_code
from tfengine.config.keys.settings import known_keys
from tfengine.errors import is_users_file

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_REFLECTION = {"exec", "eval", "globals", "locals", "vars"}


def keys_reached(name: str, config: Config, tree: ast.Module) -> set[str] | None:
    """The engine's keys whose values may follow `++name`. None if the code does not tell, as with side effects.

    Call it once the file has run.
    """
    statements = list(_statements(tree))
    seeds = [statement for statement in statements if name in _looked_up(statement)]
    is_own = name not in known_keys()
    if _is_read_out_of_sight(name, config, tree, is_looked_up=bool(seeds)):
        return None
    if not is_own:  # such a key is replaced only after the file has run, so only its functions see that
        seeds += [statement for statement in statements if name in _read_by_functions(statement)]
    following, own_functions = {name} if is_own else set(), _functions_of(config)
    pending, replaced = list(statements), config.overrides.keys() - known_keys() - config.answered
    reads = {statement: _reads(statement) | _looked_up(statement) for statement in statements}
    while found := [statement for statement in pending if statement in seeds or reads[statement] & following]:
        for statement in found:
            if _has_side_effects(statement, own_functions):
                return None
            following |= _assigned(statement) - replaced  # those get their own override as they are assigned
            pending.remove(statement)
    return following & known_keys()


def lookups_of_modules() -> set[str]:
    """The names that the user's imported modules ask the config for, which may happen long after loading."""
    modules = [module for name, module in sys.modules.copy().items() if not name.startswith("__")]
    # Asking a lazy module in the usual way would import it.
    spaces = [object.__getattribute__(module, "__dict__") for module in modules if issubclass(type(module), ModuleType)]
    files = {space.get("__file__") for space in spaces}
    sources = [Path(file) for file in files if isinstance(file, str) and file.endswith(".py") and is_users_file(file)]
    codes = [code for source in sources if re.search(rb"\bget_(global_)?config\b", code := source.read_bytes())]
    return {str(key.value) for code in codes for key in _lookups(ast.parse(code)) if isinstance(key, ast.Constant)}


def _is_read_out_of_sight(name: str, config: Config, tree: ast.Module, *, is_looked_up: bool) -> bool:
    if name in config.asked_by_file and not is_looked_up:
        return True
    nodes = list(ast.walk(tree))
    called = {node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    if called & _REFLECTION and name not in known_keys() and (name in config.assigned_by_file or name in texts):
        return True
    computed = [
        key
        for function in nodes
        if isinstance(function, _FUNCTIONS)
        for key in _lookups(function)
        if not isinstance(key, ast.Constant) and "config" in ast.unparse(function)
    ]
    return any(
        re.fullmatch(_pattern_of(key), name) if isinstance(key, ast.JoinedStr) else name in texts for key in computed
    )


def _pattern_of(text: ast.JoinedStr) -> str:
    return "".join(re.escape(str(part.value)) if isinstance(part, ast.Constant) else ".*" for part in text.values)


def _statements(tree: ast.Module) -> Iterator[ast.stmt]:
    """A compound statement counts as one. So what it assigns follows all that it reads, its condition too."""
    for statement in tree.body:
        is_main_block = isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"
        if not is_main_block:
            yield statement


def _lookups(root: ast.AST) -> Iterator[ast.expr]:
    """The key of each `config.int(key)`, `config.typed_dict[key]` and the like."""
    for node in ast.walk(root):
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Attribute(attr="typed_dict"), attr="get"), args=[key, *_]):
                yield key
            case ast.Call(func=ast.Attribute(attr=method), args=[key, *_]) if method in Config.LOOKUPS:
                yield key
            case ast.Subscript(value=ast.Attribute(attr="typed_dict"), slice=key, ctx=ast.Load()):
                yield key


def _looked_up(root: ast.AST) -> set[object]:
    return {key.value for key in _lookups(root) if isinstance(key, ast.Constant)} | _in_formulas(root)


def _in_formulas(root: ast.AST) -> set[object]:
    texts = [node.value for node in ast.walk(root) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return {name for text in texts for name in LOOKUP.findall(text)}


def _global_names(statement: ast.stmt, *opcodes: str) -> set[str]:
    """The compiler knows which names are local."""
    codes = list(nested_code(compile(ast.Module([statement], []), "", "exec", dont_inherit=True)))
    return {name for opcode in opcodes for name in global_reads(codes, opcode)}


def _reads(statement: ast.stmt) -> set[str]:
    return _global_names(statement, "LOAD_NAME", "LOAD_GLOBAL")


def _read_by_functions(statement: ast.stmt) -> set[str]:
    has_function = any(isinstance(node, _FUNCTIONS) for node in ast.walk(statement))
    return _global_names(statement, "LOAD_GLOBAL") if has_function else set()


def _assigned(statement: ast.stmt) -> set[str]:
    return _global_names(statement, "STORE_NAME", "STORE_GLOBAL")


def _functions_of(config: Config) -> set[str]:
    return {name for name, value in config.typed_dict.items() if callable(value)}


def _has_side_effects(statement: ast.stmt, own_functions: set[str]) -> bool:
    """Whether it may change anything but the names that it assigns."""
    for node in ast.walk(statement):
        match node:
            case (
                ast.Expr()
                | ast.AugAssign()
                | ast.ClassDef()
                | ast.Global()
                | ast.With()
                | ast.Import()
                | ast.ImportFrom()
            ):
                return True
            case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store() | ast.Del()):
                return True
            case ast.FunctionDef(decorator_list=[_, *_]):
                return True
            case ast.Call(func=ast.Name(id=function)) if function in own_functions:
                return True
            case ast.Call(func=ast.Attribute(attr=method)) if method not in Config.LOOKUPS:
                return True
    return False
