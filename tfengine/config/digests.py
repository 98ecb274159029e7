"""Compute checksums of config values, including the files that they name and the variables that a function reads."""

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
from tfengine.files import SAFETENSORS_NAMES
from tfengine.tensor import Dim, Tensor

BYTES_TO_READ = 256 << 20
"""Files up to this size are read in full. Of larger ones, and of many, evenly spread blocks are read."""
_BLOCK, _MAX_FILES, _SHORT_LIST, _MAX_DEPTH = 1 << 14, 1000, 50, 100
LOOKUP = re.compile(r"""\b(?:typed_dict\[|(?:typed_value|value|int|float|bool|list|is_true|has)\()\s*['"](\w+)""")
"""Matches a lookup such as `config.int("key")` in the text of a formula, and captures the key."""
_MUTATING_METHODS = {"append", "extend", "add", "pop", "update", "setdefault", "clear", "remove", "insert"}


class Digest:
    """The checksum of one value, which `str()` gives. It is the same in every process, and checkpoints store it.

    `namespace` holds the config's globals. With `read_files`, a path stands for its file's content, so moving a file
    does not change the checksum. The variables in `without` are ignored where a function reads them.
    """

    def __init__(
        self, value: Any, namespace: Mapping[str, Any], *, read_files: bool = True, without: Collection[str] = ()
    ) -> None:
        self._namespace, self._without, self._crc, self._seen = namespace, without, 0, set[int]()
        self.is_plain = True
        """Whether the value is a small literal, whose text says as much as the checksum."""
        self.opaque: list[object] = []
        """The objects of which only the class counts, such as a finished dataset."""
        self.possible_lookups: set[str] = set()
        """The names that its functions and formulas may ask the config for."""
        self._add(value, _MAX_DEPTH, BYTES_TO_READ if read_files else 0)

    def __str__(self) -> str:
        return f"{self._crc:08x}"

    def _hash(self, *parts: object) -> None:
        self._crc = zlib.crc32(repr(parts).encode(errors="replace"), self._crc)

    def _add(self, value: Any, depth: int, budget: int) -> None:
        """Hash a value, at most `depth` levels deep. `budget` is the number of bytes to read from its files."""
        if value is None or isinstance(value, int | float | bytes | range | np.generic):
            self._hash(str(value))
        elif depth <= 0:
            self._hash(type(value).__name__)
        elif isinstance(value, str | os.PathLike):
            self._add_text(os.fspath(value), depth, budget)
        elif isinstance(value, Mapping):
            self._hash("dict", len(value))
            for key, item in value.items():
                self._add(key, depth - 1, 0)
                self._add(item, depth - 1, budget)
        elif isinstance(value, list | tuple):
            self._add_list(value, depth, budget)
        elif isinstance(value, set | frozenset):
            self._hash(sorted(str(Digest(item, {}, read_files=False)) for item in value))
        else:
            self.is_plain = False
            self._add_object(value, depth - 1)

    def _add_text(self, text: str, depth: int, budget: int) -> None:
        if budget and (file := file_named(text)):
            self.is_plain = False
            self._hash(file_checksum(file, budget))
            return
        self._hash(text)
        if "config" in text:
            self._add_lookups(LOOKUP.findall(text), depth)

    def _add_list(self, items: Sequence[Any], depth: int, budget: int) -> None:
        self._hash("list", len(items))
        if len(items) > _SHORT_LIST:
            self.is_plain = False
            if budget and isinstance(items[0], str | os.PathLike) and file_named(os.fspath(items[0])):
                self._hash(files_checksum([str(item) for item in items], budget))
                return
            budget = 0  # such a list is a corpus, whose strings are not paths
        for item in items:
            self._add(item, depth - 1, max(budget // len(items), _BLOCK) if budget else 0)

    def _add_object(self, value: Any, depth: int) -> None:
        """Hash a value that is neither a literal nor a container. An object that recurs is hashed only once."""
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            sample = value[:: value.nbytes // BYTES_TO_READ + 1] if value.ndim else value
            self._hash(value.shape, value.dtype.str, zlib.crc32(sample.tobytes()))
        elif isinstance(value, np.ndarray):
            self._add(value.tolist(), depth, 0)
        elif isinstance(value, Dim):
            self._hash(value.name, value.dimension)
        elif isinstance(value, Tensor):
            self._add([value.name, value.dtype, value.dims, value.sparse_dim], depth, 0)
        elif isinstance(value, functools.partial):
            self._add([value.func, value.args, value.keywords], depth, 0)
        elif isinstance(value, types.MethodType | staticmethod | classmethod):
            self._add([value.__func__, getattr(value, "__self__", None)], depth, 0)
        elif id(value) in self._seen:
            self._hash("again")
        else:
            self._seen.add(id(value))
            self._add_code_or_instance(value, depth)

    def _add_code_or_instance(self, value: Any, depth: int) -> None:
        """Hash a user's function, class or instance by its content. A library's is hashed by its name."""
        self._hash(getattr(value, "__name__", type(value).__name__))
        if isinstance(value, types.FunctionType):
            if _is_users_code(value):
                self._add_function(value, depth)
            elif "<locals>" in value.__qualname__:  # a closure that a library has made
                self._add(_closure_variables(value), depth, 0)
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
        """Hash a function's bytecode, constants and defaults, and the variables and config keys that it reads."""
        codes = list(nested_code(function.__code__))
        texts = [constant for code in codes for constant in code.co_consts if isinstance(constant, str)]
        for code in codes:
            self._hash(code.co_code, code.co_names)
            self._add([x for x in code.co_consts if not isinstance(x, types.CodeType)], depth, 0)
        changed, parameters = _changed_variables(codes), codes[0].co_varnames[: codes[0].co_argcount]
        defaults = dict(zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False))
        self._add({k: x for k, x in (defaults | (function.__kwdefaults__ or {})).items() if k not in changed}, depth, 0)
        scope = function.__globals__ | _closure_variables(function)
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
    """Yield `code`, and the code of each function and class defined in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)


def global_reads(codes: Sequence[types.CodeType], opcode: str = "LOAD_GLOBAL") -> set[str]:
    """Return the names that the instructions with this opcode refer to."""
    return {
        instruction.argval
        for code in codes
        for instruction in dis.get_instructions(code)
        if instruction.opname == opcode
    }


def _closure_variables(function: types.FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}


def _changed_variables(codes: Sequence[types.CodeType]) -> set[str]:
    """Return the variables that a function assigns outside itself or mutates. They are state, not settings."""
    changed = set()
    for code in codes:
        instructions = list(dis.get_instructions(code))
        for instruction, second, third in zip(instructions, instructions[1:], instructions[2:], strict=False):
            is_item_set = second.opname.startswith("LOAD") and third.opname in ("STORE_SUBSCR", "COPY")
            is_changed_in_place = second.argval in (*_MUTATING_METHODS,) or is_item_set
            is_loaded = instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")
            if instruction.opname in ("STORE_GLOBAL", "STORE_DEREF") or (is_loaded and is_changed_in_place):
                changed.add(instruction.argval)
    return changed


def _is_users_code(function: types.FunctionType) -> bool:
    """Return whether the user wrote the function, in a file or in a notebook, whose code has no file."""
    file = function.__code__.co_filename
    return is_users_file(file) or not (os.path.isfile(file) or file.startswith(("<frozen", "<string")))


def is_users_class(cls: type) -> bool:
    """Return whether the class defines a method that the user wrote."""
    return any(isinstance(member, types.FunctionType) and _is_users_code(member) for member in vars(cls).values())


def file_named(text: str) -> str | None:
    """Return the file that `text` names, or None. For a checkpoint that is its index, which has all the checksums."""
    if len(text) >= 1000 or not ("." in text or "/" in text):
        return None
    candidates = (text, f"{text}.index", *(f"{text}/{name}" for name in SAFETENSORS_NAMES))
    return next(filter(os.path.isfile, candidates), None)


def file_checksum(path: str, budget: int = BYTES_TO_READ) -> str:
    """Return a checksum of the file's size and content, reading about `budget` bytes at most."""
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
    """Return a checksum of the number of files, and of the content of at most a thousand of them."""
    sample = paths[:: len(paths) // _MAX_FILES + 1]
    checksums = [file_checksum(path, max(budget // len(sample), _BLOCK)) for path in sample]
    return f"{zlib.crc32(repr((len(paths), checksums)).encode()):08x}"
