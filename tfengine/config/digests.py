"""Checksums of config values that reach into files, and into the variables that a function reads."""

import dis
import functools
import os
import re
import types
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfengine.errors import is_users_file
from tfengine.tensor import Dim, Tensor

BYTES_TO_READ = 256 << 20
"""Files up to this size are read in full. Of larger ones, and of many, evenly spread blocks are read."""
_BLOCK, _MOST_FILES, _SHORT_LIST, _MOST_DEPTH = 1 << 14, 1000, 50, 100
LOOKUP = re.compile(r"""\b(?:typed_dict\[|(?:typed_value|value|int|float|bool|list|is_true|has)\()\s*['"](\w+)""")
"""How the text of a formula reads a key from `config`."""
_CHANGING_METHODS = {"append", "extend", "add", "pop", "update", "setdefault", "clear", "remove", "insert"}


class Digest:
    """The checksum of one value, the same in each process. `namespace` holds the config's globals.

    With `read_files`, a path stands for its file's content, so a file that was only moved gives the same checksum.
    It does not count that a function reads one of the variables in `without`.
    """

    def __init__(
        self, value: Any, namespace: Mapping[str, Any], *, read_files: bool = True, without: Collection[str] = ()
    ) -> None:
        self._namespace, self._without, self._crc, self._seen = namespace, without, 0, set[int]()
        self.is_plain = True
        """Whether the value's own text tells all that the checksum does."""
        self.opaque: list[object] = []
        """The objects of which only the class counts, such as a finished dataset."""
        self.possible_lookups: set[str] = set()
        """The names that its functions and formulas may ask the config for."""
        self._add(value, _MOST_DEPTH, BYTES_TO_READ if read_files else 0)

    def __str__(self) -> str:
        return f"{self._crc:08x}"

    def _note(self, *parts: object) -> None:
        self._crc = zlib.crc32(repr(parts).encode(errors="replace"), self._crc)

    def _add(self, value: Any, depth: int, budget: int) -> None:
        if value is None or isinstance(value, int | float | bytes | range | np.generic):
            self._note(str(value))
        elif depth <= 0:
            self._note(type(value).__name__)
        elif isinstance(value, str | os.PathLike):
            self._add_text(os.fspath(value), depth, budget)
        elif isinstance(value, Mapping):
            self._note("dict", len(value))
            for key, item in value.items():
                self._add(key, depth - 1, 0)
                self._add(item, depth - 1, budget)
        elif isinstance(value, list | tuple):
            self._add_list(value, depth, budget)
        elif isinstance(value, set | frozenset):
            self._note(sorted(str(Digest(item, {}, read_files=False)) for item in value))
        else:
            self.is_plain = False
            self._add_object(value, depth - 1)

    def _add_text(self, text: str, depth: int, budget: int) -> None:
        if budget and (file := file_named(text)):
            self.is_plain = False
            self._note(file_checksum(file, budget))
            return
        self._note(text)
        if "config" in text:
            self._add_lookups(LOOKUP.findall(text), depth)

    def _add_list(self, items: Sequence[Any], depth: int, budget: int) -> None:
        self._note("list", len(items))
        if len(items) > _SHORT_LIST:
            self.is_plain = False
            if budget and isinstance(items[0], str | os.PathLike) and file_named(os.fspath(items[0])):
                self._note(files_checksum([str(item) for item in items], budget))
                return
            budget = 0  # a corpus, whose texts are no paths
        for item in items:
            self._add(item, depth - 1, budget and max(budget // len(items), _BLOCK))

    def _add_object(self, value: Any, depth: int) -> None:
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            sample = value[:: value.nbytes // BYTES_TO_READ + 1] if value.ndim else value
            self._note(value.shape, value.dtype.str, zlib.crc32(sample.tobytes()))
        elif isinstance(value, np.ndarray):
            self._add(value.tolist(), depth, 0)
        elif isinstance(value, Dim):
            self._note(value.name, value.dimension)
        elif isinstance(value, Tensor):
            self._add([value.name, value.dtype, value.dims, value.sparse_dim], depth, 0)
        elif isinstance(value, functools.partial):
            self._add([value.func, value.args, value.keywords], depth, 0)
        elif isinstance(value, types.MethodType | staticmethod | classmethod):
            self._add([value.__func__, getattr(value, "__self__", None)], depth, 0)
        elif id(value) in self._seen:
            self._note("again")
        else:
            self._seen.add(id(value))
            self._add_code_or_instance(value, depth)

    def _add_code_or_instance(self, value: Any, depth: int) -> None:
        self._note(getattr(value, "__name__", type(value).__name__))
        if isinstance(value, types.FunctionType):
            if _is_users_code(value):
                self._add_function(value, depth)
            elif "<locals>" in value.__qualname__:  # a library has made it, for the values that it encloses
                self._add(_enclosed(value), depth, 0)
        elif isinstance(value, type):
            if is_users_class(value):
                members = {name: x for name, x in vars(value).items() if callable(x) or not name.startswith("_")}
                self._add([value.__bases__, members], depth, 0)
        elif is_users_class(type(value)) and not hasattr(value, "__len__") and not hasattr(value, "init_seq_order"):
            self._add([type(value), getattr(value, "__dict__", {})], depth, 0)
        elif not isinstance(value, types.ModuleType | types.BuiltinFunctionType) and value is not self._config:
            self.opaque.append(value)

    @property
    def _config(self) -> object:
        return self._namespace.get("config")

    def _add_function(self, function: types.FunctionType, depth: int) -> None:
        codes = list(nested_code(function.__code__))
        texts = [constant for code in codes for constant in code.co_consts if isinstance(constant, str)]
        for code in codes:
            self._note(code.co_code, code.co_names)
            self._add([x for x in code.co_consts if not isinstance(x, types.CodeType)], depth, 0)
        changed, parameters = _changed_variables(codes), codes[0].co_varnames[: codes[0].co_argcount]
        defaults = dict(zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False))
        self._add({k: x for k, x in (defaults | (function.__kwdefaults__ or {})).items() if k not in changed}, depth, 0)
        scope = function.__globals__ | _enclosed(function)
        attributes = sorted({name for code in codes for name in code.co_names})
        read = sorted({*global_reads(codes), *function.__code__.co_freevars} - changed)
        self._add_variables(read, scope, depth)
        for module in (scope.get(name) for name in read):
            if isinstance(module, types.ModuleType) and is_users_file(getattr(module, "__file__", None) or ""):
                self._add_variables(attributes, vars(module), depth)
        has_config = self._config is not None and any(scope.get(name) is self._config for name in read)
        if has_config or {"get_global_config", "get_config", "globals", "typed_dict"} & set(attributes):
            self._add_lookups(texts, depth)

    def _add_lookups(self, names: Sequence[str], depth: int) -> None:
        self.possible_lookups.update(names)
        self._add_variables(names, self._namespace, depth)

    def _add_variables(self, names: Sequence[str], scope: Mapping[str, Any], depth: int) -> None:
        for name in names:
            if name in scope and name not in self._without and not name.startswith("__"):
                self.is_plain = False
                self._add(scope[name], depth - 1, 0)


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    """`code`, and that of each function and class defined in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)


def global_reads(codes: Sequence[types.CodeType], opcode: str = "LOAD_GLOBAL") -> set[str]:
    return {step.argval for code in codes for step in dis.get_instructions(code) if step.opname == opcode}


def _enclosed(function: types.FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}


def _changed_variables(codes: Sequence[types.CodeType]) -> set[str]:
    """What a function assigns outside itself or changes in place, such as a counter. That is a state, not a setting."""
    changed = set()
    for code in codes:
        steps = list(dis.get_instructions(code))
        for step, second, third in zip(steps, steps[1:], steps[2:], strict=False):
            is_item_set = second.opname.startswith("LOAD") and third.opname in ("STORE_SUBSCR", "COPY")
            is_changed_in_place = second.argval in (*_CHANGING_METHODS,) or is_item_set
            is_loaded = step.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")
            if step.opname in ("STORE_GLOBAL", "STORE_DEREF") or (is_loaded and is_changed_in_place):
                changed.add(step.argval)
    return changed


def _is_users_code(function: types.FunctionType) -> bool:
    """A notebook's code has no file."""
    file = function.__code__.co_filename
    return is_users_file(file) or not (os.path.isfile(file) or file.startswith(("<frozen", "<string")))


def is_users_class(cls: type) -> bool:
    return any(isinstance(member, types.FunctionType) and _is_users_code(member) for member in vars(cls).values())


def file_named(text: str) -> str | None:
    """The file at this path or, for a checkpoint, its index, which holds the checksums of all variables."""
    if len(text) >= 1000 or not ("." in text or "/" in text):
        return None
    return next((path for path in (text, f"{text}.index") if os.path.isfile(path)), None)


def file_checksum(path: str, budget: int = BYTES_TO_READ) -> str:
    """Of the size and the content, of which about `budget` bytes are read."""
    try:
        with open(path, "rb") as file:
            size, crc = os.fstat(file.fileno()).st_size, 0
            if size <= budget:
                while block := file.read(1 << 20):
                    crc = zlib.crc32(block, crc)
            else:
                for offset in np.linspace(0, size - _BLOCK, min(max(budget // _BLOCK, 2), 1024)):
                    file.seek(max(int(offset), 0))
                    crc = zlib.crc32(file.read(_BLOCK), crc)
    except OSError:
        return "unreadable"
    return f"{size}:{crc:08x}"


def files_checksum(paths: Sequence[str], budget: int = BYTES_TO_READ) -> str:
    """Of their number, and of the content of at most a thousand of them."""
    sample = paths[:: len(paths) // _MOST_FILES + 1]
    checksums = [file_checksum(path, max(budget // len(sample), _BLOCK)) for path in sample]
    return f"{zlib.crc32(repr((len(paths), checksums)).encode()):08x}"
