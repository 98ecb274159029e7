"""Run a config file."""

import ast
import logging
import sys
import types
from collections.abc import Mapping
from pathlib import Path

from tfengine.config.config import Config
from tfengine.config.settings import known_keys
from tfengine.errors import ConfigError, explain, nearest

MODULE_NAME = "__tfengine_config__"
log = logging.getLogger(__name__)


def load_config(path: str, overrides: Mapping[str, str] | None = None, *, rank: int = 0, num_ranks: int = 1) -> Config:
    """Run the file, then apply the overrides."""
    tree = _parse(path)
    config = Config(path=path, overrides=overrides, rank=rank, num_ranks=num_ranks)
    # A real module, so that dataclasses and pickle can find what the file defines.
    module = sys.modules[MODULE_NAME] = types.ModuleType(MODULE_NAME)
    config.typed_dict = vars(module)
    config.typed_dict.update(config=config, __file__=str(Path(path).absolute()))
    if (folder := str(Path(path).absolute().parent)) not in sys.path:
        sys.path.append(folder)  # so that it can import the files beside it, wherever the command is run
    try:
        exec(compile(tree, path, "exec"), config.typed_dict)
    except Exception as error:
        raise ConfigError(explain(error)) from error
    config.apply_overrides()
    return config


def warn_of_unknown_keys(config: Config) -> None:
    """Name the keys that nothing reads and that look like a slip."""
    names = [node for node in ast.walk(_parse(config.path)) if isinstance(node, ast.Name)]
    assigned = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    read = {node.id for node in names if isinstance(node.ctx, ast.Load)} | config.keys_asked_for
    known = known_keys()
    for key, value in config.typed_dict.items():
        if key in known or key.startswith("_") or isinstance(value, types.ModuleType):
            continue
        if key in config.overrides and key not in assigned | read:
            hint = f' Did you mean "{match}"?' if (match := nearest(key, known)) else ""
            log.warning(f'command line: key "{key}" is unknown and has no effect.{hint}')
        elif key not in read and (match := nearest(key, known - {"epoch"}, cutoff=0.8)):
            log.warning(f'{config.path}: key "{key}" is unknown and has no effect. Did you mean "{match}"?')


def line_of_layer(path: str, layer: str, option: str | None) -> int | None:
    """The line of a layer's entry, or of its option, if the file spells it out exactly once."""
    *scopes, name = layer.split("/")
    roots: list[ast.AST] = [_parse(path)]
    for scope in scopes:  # the sub-network's dict may stand elsewhere in the file
        inner: list[ast.AST] = [value for root in roots for _, value in _entries(root, scope)]
        roots = inner if any(_entries(root, name) for root in inner) else roots
    found = [entry for root in roots for entry in _entries(root, name) if isinstance(entry[1], ast.Dict)]
    if len(found) != 1:
        return None
    key, value = found[0]
    options = [node for node in getattr(value, "keys", ()) if option and getattr(node, "value", None) == option]
    return (options or [key])[0].lineno


def _entries(root: ast.AST, name: str) -> list[tuple[ast.expr, ast.expr]]:
    pairs: list[tuple[ast.expr | None, ast.expr]] = []
    for node in ast.walk(root):
        if isinstance(node, ast.Dict):
            pairs += zip(node.keys, node.values, strict=True)
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
            pairs.append((node.targets[0].slice, node.value))
    return [(key, value) for key, value in pairs if isinstance(key, ast.Constant) and key.value == name]


def _parse(path: str) -> ast.Module:
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the config: {error.strerror}. Check the path.") from None
    try:
        # Python itself handles a UTF-8 mark and coding lines, but not what Windows calls "Unicode".
        return ast.parse(source.decode("utf-16") if source[:2] in (b"\xff\xfe", b"\xfe\xff") else source, path)
    except (SyntaxError, ValueError) as error:
        place = f"{path}:{line}" if (line := getattr(error, "lineno", None)) else path
        problem = getattr(error, "msg", error)
        raise ConfigError(f"{place}: SyntaxError: {problem}. A config is a Python file, saved as UTF-8.") from None
