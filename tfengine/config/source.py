"""Parse a config file, and find the lines of its keys and layers for error messages."""

import ast
import functools
import os
from pathlib import Path

from tfengine.errors import ConfigError


class ConfigSource:
    """The syntax tree of a config file. Raises a `ConfigError` if the file cannot be read or parsed."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            source = Path(path).read_bytes()
        except OSError as error:
            remedy = "Check the path."
            if os.path.isfile(os.path.join(path, "config.json")):
                remedy = f"For a pretrained model, write one: tfengine init --from {path}"
            raise ConfigError(f"{path}: cannot read the config: {error.strerror}. {remedy}") from None
        try:
            # Python itself handles a UTF-8 mark and coding lines, but not what Windows calls "Unicode".
            self.tree = ast.parse(source.decode("utf-16") if source[:2] in (b"\xff\xfe", b"\xfe\xff") else source, path)
        except (SyntaxError, ValueError) as error:
            line = getattr(error, "lineno", None)
            place = f"{path}:{line}" if line else path
            problem = getattr(error, "msg", error)
            raise ConfigError(f"{place}: SyntaxError: {problem}. A config is a Python file, saved as UTF-8.") from None

    @functools.cached_property
    def _lines_of_keys(self) -> dict[str, int]:
        """The line of each name's last assignment outside functions."""
        lines, pending = dict[str, int](), list[ast.AST](self.tree.body)
        while pending:
            node = pending.pop()
            is_assigned = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
            if isinstance(node, ast.FunctionDef | ast.ClassDef) or (isinstance(node, ast.Name) and is_assigned):
                lines.setdefault(node.id if isinstance(node, ast.Name) else node.name, node.lineno)
            else:
                pending += ast.iter_child_nodes(node)
        return lines

    def reads_key(self, key: str) -> bool:
        """Return whether the file passes the key's name to a call, as in `config.value("task", "train")`."""
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call) and node.args)
        return any(isinstance(call.args[0], ast.Constant) and call.args[0].value == key for call in calls)

    def line_of_key(self, key: str) -> int | None:
        return self._lines_of_keys.get(key)

    def line_of_layer(self, layer: str, option: str | None) -> int | None:
        """Return the line of a layer's entry, or of its option. None unless the file spells it out exactly once."""
        *scopes, name = layer.partition("#")[0].split("/")
        roots: list[ast.AST] = [self.tree]
        for scope in scopes:  # the sub-network's dict may stand elsewhere in the file
            inner: list[ast.AST] = [value for root in roots for _, value in _entries(root, scope)]
            roots = inner if any(_entries(root, name) for root in inner) else roots
        found = [entry for root in roots for entry in _entries(root, name) if isinstance(entry[1], ast.Dict | ast.Call)]
        if len(found) > 1 and not scopes:  # a loop's own "output", say
            nested = {id(key) for _, value in found for key, _ in _entries(value, name)}
            found = [entry for entry in found if id(entry[0]) not in nested]
        if len(found) != 1:
            return None
        key, value = found[0]
        options = [node for node in getattr(value, "keys", ()) if option and getattr(node, "value", None) == option]
        return (options or [key])[0].lineno


def _entries(root: ast.AST, name: str) -> list[tuple[ast.expr, ast.expr]]:
    """Return the key and value nodes of each dict entry or item assignment under `root` whose key is `name`."""
    pairs: list[tuple[ast.expr | None, ast.expr]] = []
    for node in ast.walk(root):
        if isinstance(node, ast.Dict):
            pairs += zip(node.keys, node.values, strict=True)
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
            pairs.append((node.targets[0].slice, node.value))
    return [(key, value) for key, value in pairs if isinstance(key, ast.Constant) and key.value == name]
