"""Find the config keys that an override can affect, by following it through the code of the config file."""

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
    """Return the known keys whose values may depend on `++name`, or None if that cannot be told, as with side effects.

    Call it after the file has run.
    """
    statements = list(_statements(tree))
    direct_readers = [statement for statement in statements if name in _looked_up_keys(statement)]
    is_own = name not in known_keys()
    if _may_be_read_indirectly(name, config, tree, is_looked_up=bool(direct_readers)):
        return None
    if not is_own:  # such a key is replaced only after the file has run, so only its functions see that
        direct_readers += [statement for statement in statements if name in _names_read_by_functions(statement)]
    affected, own_functions = {name} if is_own else set(), _functions_of(config)
    pending, replaced = list(statements), config.overrides.keys() - known_keys() - config.overrides_read
    reads = {statement: _read_names(statement) | _looked_up_keys(statement) for statement in statements}
    while found := [statement for statement in pending if statement in direct_readers or reads[statement] & affected]:
        for statement in found:
            if _has_side_effects(statement, own_functions):
                return None
            affected |= _assigned_names(statement) - replaced  # those get their own override as they are assigned
            pending.remove(statement)
    return affected & known_keys()


def lookups_of_modules() -> set[str]:
    """Return the names that the user's imported modules look up in the config, which they may do long after loading."""
    modules = [module for name, module in sys.modules.copy().items() if not name.startswith("__")]
    # Asking a lazy module in the usual way would import it.
    namespaces = [
        object.__getattribute__(module, "__dict__") for module in modules if issubclass(type(module), ModuleType)
    ]
    files = {space.get("__file__") for space in namespaces}
    sources = [Path(file) for file in files if isinstance(file, str) and file.endswith(".py") and is_users_file(file)]
    contents = [source.read_bytes() for source in sources]
    codes = [code for code in contents if re.search(rb"\bget_(global_)?config\b", code)]
    return {str(key.value) for code in codes for key in _lookups(ast.parse(code)) if isinstance(key, ast.Constant)}


def _may_be_read_indirectly(name: str, config: Config, tree: ast.Module, *, is_looked_up: bool) -> bool:
    """Return whether the file may read `name` in a way that its syntax hides: by reflection or by a computed key."""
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
    """Return a regular expression for all the strings that an f-string can give."""
    return "".join(re.escape(str(part.value)) if isinstance(part, ast.Constant) else ".*" for part in text.values)


def _statements(tree: ast.Module) -> Iterator[ast.stmt]:
    """Yield the top-level statements. A compound one counts as one, so all it assigns depends on all it reads."""
    for statement in tree.body:
        is_main_block = isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"
        if not is_main_block:
            yield statement


def _lookups(root: ast.AST) -> Iterator[ast.expr]:
    """Yield the key expression of each `config.int(key)`, `config.typed_dict[key]` and the like."""
    for node in ast.walk(root):
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Attribute(attr="typed_dict"), attr="get"), args=[key, *_]):
                yield key
            case ast.Call(func=ast.Attribute(attr=method), args=[key, *_]) if method in Config.LOOKUPS:
                yield key
            case ast.Subscript(value=ast.Attribute(attr="typed_dict"), slice=key, ctx=ast.Load()):
                yield key


def _looked_up_keys(root: ast.AST) -> set[object]:
    return {key.value for key in _lookups(root) if isinstance(key, ast.Constant)} | _keys_in_formulas(root)


def _keys_in_formulas(root: ast.AST) -> set[object]:
    texts = [node.value for node in ast.walk(root) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return {name for text in texts for name in LOOKUP.findall(text)}


def _global_names(statement: ast.stmt, *opcodes: str) -> set[str]:
    """Return the names that these opcodes use in a statement. Compiling it tells local from global names."""
    codes = list(nested_code(compile(ast.Module([statement], []), "", "exec", dont_inherit=True)))
    return {name for opcode in opcodes for name in global_reads(codes, opcode)}


def _read_names(statement: ast.stmt) -> set[str]:
    return _global_names(statement, "LOAD_NAME", "LOAD_GLOBAL")


def _names_read_by_functions(statement: ast.stmt) -> set[str]:
    has_function = any(isinstance(node, _FUNCTIONS) for node in ast.walk(statement))
    return _global_names(statement, "LOAD_GLOBAL") if has_function else set()


def _assigned_names(statement: ast.stmt) -> set[str]:
    return _global_names(statement, "STORE_NAME", "STORE_GLOBAL")


def _functions_of(config: Config) -> set[str]:
    return {name for name, value in config.typed_dict.items() if callable(value)}


def _has_side_effects(statement: ast.stmt, own_functions: set[str]) -> bool:
    """Return whether the statement may change anything but the names that it assigns."""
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
