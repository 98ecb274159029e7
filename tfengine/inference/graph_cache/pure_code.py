"""The functions and classes of libraries that users' code may call in a cached graph.

Their results depend only on their arguments and on the library's version. Anything else may read a file, the clock or
the environment, so it is refused by not being listed.
"""

import abc
import builtins
import sys
import types
import typing
from typing import Any

import numpy as np

from tfengine.backend.private import only_adds_ops

IMPORTS = ("math", "numpy", "tensorflow")
"""The modules that a function may import when it runs. Importing another to look at it would run its code."""
_BUILTINS = """abs all any bool callable complex dict divmod enumerate filter float frozenset int isinstance issubclass
    iter len list map max min next object pow range reversed round set slice sorted str sum super tuple zip"""
_NUMPY = """arange argmax argmin array asarray clip concatenate cumsum dot dtype expand_dims eye finfo full iinfo
    linspace max mean min ndarray ndim ones outer pad prod repeat reshape round shape size split squeeze stack sum tile
    transpose tril triu where zeros"""
_LISTED = {
    **{id(getattr(builtins, name)): name for name in _BUILTINS.split()},
    **{id(getattr(np, name)): f"numpy.{name}" for name in _NUMPY.split()},
    **{id(value): repr(value) for value in (abc.ABC, abc.ABCMeta, type, typing.Generic)},
    **{id(value): f"numpy.{name}" for name, value in vars(np).items() if isinstance(value, np.ufunc)},
    **{id(value): repr(value) for value in np.sctypeDict.values()},
}
_OWN_MODULES = (
    *("tfengine.arithmetic.", "tfengine.errors.", "tfengine.layers.", "tfengine.network.protocol."),
    *("tfengine.options.", "tfengine.tensor."),
    *("tfengine.compat.legacy.data.", "tfengine.compat.legacy.functions.", "tfengine.compat.legacy.tf1."),
)
_WAYS_TO_THE_CONFIG = ("dialect", "get_config", "_config")


def pure_name(value: Any) -> str | None:
    """Return a name that identifies a pure function or class of a library, or None for any other value."""
    if name := _LISTED.get(id(value)):
        return name
    if not isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return None
    is_exception = isinstance(value, type) and value.__module__ == "builtins" and issubclass(value, Exception)
    if is_exception or is_own(value) or only_adds_ops(value):
        return f"{value.__module__}.{value.__qualname__}"
    return f"math.{value.__name__}" if getattr(value, "__self__", None) is sys.modules["math"] else None


def is_own(value: Any) -> bool:
    """Return whether a function or class is part of the layer library or its protocol, and holds no other values."""
    if isinstance(value, types.FunctionType):
        is_named = "<" not in value.__qualname__ and not value.__closure__
        return is_named and f"{value.__globals__.get('__name__')}.".startswith(_OWN_MODULES)
    is_exported = getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value
    return is_exported and f"{value.__module__}.".startswith(_OWN_MODULES)


def is_pure_attribute(name: str) -> bool:
    """Return whether code may use this attribute. Others lead to values that the code does not name."""
    if name.startswith("__"):
        return name in ("__init__", "__post_init__", "__name__")
    return name not in _WAYS_TO_THE_CONFIG
