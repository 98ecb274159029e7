"""Find the names that a config file sets and nothing reads."""

import ast
import types

from tfengine.config.config import Config
from tfengine.config.digests import LOOKUP
from tfengine.config.keys.hints import hint_for
from tfengine.config.keys.settings import known_keys


def unused_keys(config: Config) -> dict[str, str]:
    """Return the names that the config's file sets and nothing reads, each with a hint at what may be meant."""
    if config.source is None:
        return {}
    known = known_keys()
    used = known | config.keys_asked_for | _names_read(config.source.tree)
    unused = {}
    for key, value in config.typed_dict.items():
        is_set_by_file = config.source.line_of_key(key) is not None and key not in config.overrides
        is_value = not key.startswith("_") and not isinstance(value, types.ModuleType | type)
        if is_set_by_file and is_value and key not in used:
            unused[key] = hint_for(key, known - {"epoch"}, 0.8)
    return unused


def _names_read(tree: ast.Module) -> set[str]:
    """Return the names that the file reads as variables, or looks up in `config` from a function or a formula."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                names.add(name)
            case ast.Constant(value=str(text)):
                names.update(LOOKUP.findall(text))
            case ast.Call(func=ast.Attribute(attr=method), args=[ast.Constant(value=key), *_]):
                if hasattr(Config, method):
                    names.add(str(key))
    return names
