"""Hash a value together with all the code and values that it can reach, or refuse to.

The checksums of `config.digests` take a best guess, for a warning. This hash decides whether a graph is reused, so it
leaves nothing out, and refuses what it does not understand.
"""

import builtins
import dataclasses
import dis
import enum
import functools
import hashlib
import types
import warnings
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfengine.backend import tf
from tfengine.config.digests import nested_code
from tfengine.inference.graph_cache.pure_code import IMPORTS, is_own, is_pure_attribute, pure_name
from tfengine.tensor.dim import Dim, batch_dim, single_step_dim

_LITERALS = {type(None), type(...), bool, int, float, complex, bytes, range}
_CODE_FIELDS = (
    *("co_name", "co_code", "co_exceptiontable", "co_flags", "co_argcount", "co_posonlyargcount", "co_kwonlyargcount"),
    *("co_names", "co_varnames", "co_freevars", "co_cellvars"),
)
_CLASS_BOOKKEEPING = {
    *("__abstractmethods__", "__annotations__", "__dataclass_fields__", "__dataclass_params__", "__dict__", "__doc__"),
    *("__module__", "__orig_bases__", "__parameters__", "__weakref__", "_abc_impl"),
}
_DATACLASS_METHODS = {"__delattr__", "__eq__", "__hash__", "__init__", "__replace__", "__repr__", "__setattr__"}
_MISSING = object()


class UncacheableError(Exception):
    """A graph cannot be keyed or stored with certainty. The message says what prevents it."""


def content_hash(value: Any, *, checks_tensorflow: bool = True) -> str:
    """Return a hash of `value` that is the same in every process, or raise an `UncacheableError`.

    What code uses of TensorFlow is not hashed, since the version tells. Checking that it is pure imports all of
    TensorFlow, so a caller that has stored only under checked hashes may look up without `checks_tensorflow`.
    """
    hasher = _Hasher()
    try:
        with warnings.catch_warnings(action="ignore"):  # of deprecated attributes, and of texts that are no formulas
            hasher.add(value)
            hasher.add_module_attributes()
            digest = hashlib.sha256(repr(hasher.parts).encode()).hexdigest()
            if checks_tensorflow:
                hasher.check_tensorflow()
        return digest
    except (RecursionError, ImportError, TypeError, ValueError) as error:
        raise UncacheableError(f"a value cannot be inspected ({error})") from None


class _Hasher:
    """Flattens values into `parts`, a list of literals."""

    def __init__(self) -> None:
        self.parts: list[object] = []
        self._objects: dict[int, tuple[int, Any]] = {}
        """The number of each object seen, by its id. Holding the object keeps that id from being reused."""
        self._dims = {batch_dim: 0, single_step_dim: 1}
        self._modules: list[types.ModuleType] = []
        self._tensorflow_modules: list[Any] = []
        self._attributes: set[str] = set()

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind is str:
            self.parts.append(value)
            if "(" in value or "." in value:
                self._add_formula(value)
        elif kind in _LITERALS:
            self.parts.append(value)
        elif kind is tuple:
            self._add_all("tuple", value)
        elif kind in (set, frozenset):
            self._add_all("set", sorted(value, key=repr))
        elif id(value) in self._objects:
            self.parts.append(("again", self._objects[id(value)][0]))
        else:
            self._objects[id(value)] = len(self._objects), value
            self._add_object(value)

    def _add_all(self, label: str, items: Iterable[Any]) -> None:
        items = list(items)
        self.parts.append((label, len(items)))
        for item in items:
            self.add(item)

    def _add_object(self, value: Any) -> None:
        kind = type(value)
        if kind in (dict, OrderedDict, types.MappingProxyType):
            self._add_all("dict", [*value, *value.values()])
        elif kind is list:
            self._add_all("list", value)
        elif kind is Dim:  # its key is a random number, so only which Dims are equal counts
            fields = {name: field for name, field in vars(value).items() if name != "_key"}
            self._add_all("Dim", [self._dims.setdefault(value, len(self._dims)), fields])
        elif value is tf:
            self.parts.append(("formula's tf",))  # the dialect decides which of these two it is
            self._tensorflow_modules += [tf, tf.compat.v1]
        elif issubclass(kind, types.ModuleType):
            self._add_module(value)
        elif name := pure_name(value):
            self.parts.append(("library", name))
        elif (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
            self.parts.append((kind.__name__, value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()))
        elif isinstance(value, np.dtype | tf.DType):
            self.parts.append(("named", repr(value)))
        elif kind is types.FunctionType:
            self._add_function(value)
        elif isinstance(value, type):
            self._add_class(value)
        else:
            self._add_all(kind.__name__, _contents(value))

    def _add_function(self, function: types.FunctionType) -> None:
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        self._add_all("function", [function.__defaults__, function.__kwdefaults__, vars(function), cells])
        for code in nested_code(function.__code__):
            self.parts.append([getattr(code, field) for field in _CODE_FIELDS])
            self._add_all("constants", [None if isinstance(x, types.CodeType) else x for x in code.co_consts])
        builtin_names = getattr(function, "__builtins__")  # noqa: B009 -  mypy knows it only while its cache is empty
        self._add_names(function.__code__, function.__globals__, builtin_names)

    def _add_formula(self, text: str) -> None:
        """Check what a text reads if it is evaluated. Any option may hold a formula, so all texts are tried."""
        try:
            code = compile(text.strip(), "<formula>", "eval")
        except (SyntaxError, ValueError, MemoryError):
            return
        self._add_names(code, {"tf": tf}, vars(builtins))

    def _add_names(self, outermost: types.CodeType, scope: dict[str, Any], builtin: Mapping[str, Any]) -> None:
        """Add the globals, builtins and imports that code uses, and note the names of the attributes."""
        for code in nested_code(outermost):
            for instruction in dis.get_instructions(code):
                name, operation = instruction.argval, instruction.opname
                if instruction.opcode not in dis.hasname:
                    continue
                if operation == "IMPORT_NAME":
                    if name not in IMPORTS:
                        raise UncacheableError(f"{code.co_name} imports {name}")
                    self.add(builtin["__import__"](name, scope))  # a config may get the view of TensorFlow 1
                elif operation.endswith(("_ATTR", "_METHOD", "_FROM")):
                    if not is_pure_attribute(name):
                        raise UncacheableError(f'{code.co_name} uses "{name}"')
                    self._attributes.add(name)
                else:
                    self._add_all("global", [place[name] for place in (scope, builtin) if name in place][:1])

    def _add_class(self, cls: type) -> None:
        members = {name: member for name, member in vars(cls).items() if name not in _CLASS_BOOKKEEPING}
        fields = []
        if dataclasses.is_dataclass(cls):
            members = {name: member for name, member in members.items() if not _is_generated(name, member)}
            for field in dataclasses.fields(cls):
                defaults = [x for x in (field.default, field.default_factory) if x is not dataclasses.MISSING]
                fields.append((field.name, field.init, repr(field.type), defaults))
        self._add_all("class", [cls.__name__, type(cls), cls.__bases__, members, fields])

    def _add_module(self, module: types.ModuleType) -> None:
        name = vars(module)["__name__"]
        is_lazy = type(module) is not types.ModuleType or "__getattr__" in vars(module)
        if is_lazy and name.partition(".")[0] not in IMPORTS:
            raise UncacheableError(f"the module {name} computes its attributes")
        self.parts.append(("module", name, type(module).__name__))
        (self._tensorflow_modules if name.partition(".")[0] == "tensorflow" else self._modules).append(module)

    def check_tensorflow(self) -> None:
        """Raise if an attribute that code may use of TensorFlow's modules is not pure."""
        while self._tensorflow_modules:
            self._modules += self._tensorflow_modules
            self._tensorflow_modules = []
            self.add_module_attributes()

    def add_module_attributes(self) -> None:
        """Add each attribute of each module seen whose name occurs in any code seen.

        This is more than the code reads, but holds however a module is passed around or renamed.
        """
        done = set[tuple[int, str]]()
        while pending := {(index, name) for index in range(len(self._modules)) for name in self._attributes} - done:
            for index, name in sorted(pending):
                found = _MISSING if name.startswith("__") else getattr(self._modules[index], name, _MISSING)
                if found is not _MISSING:
                    self._add_all("attribute", [index, name, found])
            done |= pending


def _is_generated(name: str, member: Any) -> bool:
    """Return whether a member of a dataclass is a method that the decorator has written."""
    code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
    return name in _DATACLASS_METHODS and code is not None and "__create_fn__" in code.co_qualname


def _contents(value: Any) -> list[Any]:
    """Return all that an object holds, or raise if it may hold more than Python shows."""
    kind = type(value)
    if kind is slice:
        return [value.start, value.stop, value.step]
    if kind is functools.partial:
        return [value.func, value.args, value.keywords]
    if kind is property:
        return [value.fget, value.fset]
    if kind in (types.MethodType, staticmethod, classmethod):
        return [value.__func__, getattr(value, "__self__", None)]
    if isinstance(value, enum.Enum):
        return [kind, value.name]
    if isinstance(value, tuple) and is_own(kind):
        return [kind, *value]
    has_hidden_state = not is_own(kind) and any(pure_name(base) and not is_own(base) for base in kind.__mro__[:-1])
    if has_hidden_state or not hasattr(value, "__dict__"):
        raise UncacheableError(f"it uses {getattr(value, '__qualname__', kind.__name__)}")
    return [kind, vars(value)]
