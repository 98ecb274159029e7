"""Answer a config's imports of RETURNN's modules, and of TensorFlow 1. Nothing is installed under those names."""

import builtins
import importlib
import importlib.util
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tfengine.compat.tf1_detection import tensorflow_for
from tfengine.errors import UserError, is_users_file, nearest, suggest

# For each module that a config may import, the shims whose `__all__` it offers.
_FLAT = {
    "Config": ["configs"],
    "GeneratingDataset": ["vocabularies"],
    "LmDataset": ["vocabularies"],
    "Pretrain": ["configs"],
    "TFCompat": ["tf1"],
    "TFNetworkLayer": ["custom_layers"],
    "TFUtil": ["functions", "data"],
    "Util": ["utilities"],
    "extern": [],
    "extern.HawkAaronWarpTransducer": ["transducer"],
}
_PACKAGED = {
    "returnn": [],
    "returnn.config": ["configs"],
    "returnn.datasets": [],
    "returnn.datasets.generating": ["vocabularies"],
    "returnn.datasets.lm": ["vocabularies"],
    "returnn.datasets.postprocessing": ["streams"],
    "returnn.datasets.util": [],
    "returnn.datasets.util.vocabulary": ["vocabularies"],
    "returnn.extern": [],
    "returnn.extern.HawkAaronWarpTransducer": ["transducer"],
    "returnn.forward_iface": ["streams"],
    "returnn.pretrain": ["configs"],
    "returnn.tensor": ["data"],
    "returnn.tf": [],
    "returnn.tf.compat": ["tf1"],
    "returnn.tf.layers": [],
    "returnn.tf.layers.base": ["custom_layers"],
    "returnn.tf.layers.basic": ["custom_layers"],
    "returnn.tf.util": [],
    "returnn.tf.util.basic": ["functions", "data"],
    "returnn.tf.util.data": ["data"],
    "returnn.util": ["utilities"],
    "returnn.util.basic": ["utilities"],
}
MODULES = _FLAT | _PACKAGED
_OTHER_FLAT = ("TFEngine", "TFHorovod", "TFNativeOp", "TFNetwork", "TFNetworkRecLayer", "TFUpdater", "Dataset", "Log")
_INSTEAD = {
    "TFHorovod": "The rank is config.rank, and their number config.num_ranks.",
    "returnn.tf.horovod": "The rank is config.rank, and their number config.num_ranks.",
    "OpCodeCompiler": "Compile the op beforehand, and load it with tf.load_op_library.",
}


class UnsupportedImportError(UserError, ImportError):
    """A config may catch it as it would a missing module."""


class _ImportHook:
    def __init__(self) -> None:
        self._real_import, self._made = builtins.__import__, list[str]()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def install(self) -> None:
        builtins.__import__ = self

    def remove(self) -> None:
        builtins.__import__ = self._real_import
        for name in self._made:
            sys.modules.pop(name, None)

    def __call__(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        if name == "tensorflow" and not level and is_users_file(path := (globals or {}).get("__file__") or ""):
            return tensorflow_for(path)
        if not level and _is_ours(name):
            _provide(name, self._made)
            for item in fromlist or ():
                _provide_item(name, item, self._made)
        return self._real_import(name, globals, locals, fromlist or (), level)


@contextmanager
def legacy_imports() -> Iterator[None]:
    """Within the block these modules can be imported, and hide a real RETURNN. Afterwards all is as it was."""
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "returnn"}
    hook = _ImportHook()
    hook.install()
    try:
        yield
    finally:
        hook.remove()
        sys.modules.update(hidden)


def _is_ours(name: str) -> bool:
    """A user's own `Util.py`, say, comes first."""
    top = name.partition(".")[0]
    if top not in _FLAT and top not in _OTHER_FLAT:
        return top == "returnn"
    return isinstance(sys.modules[top], _Shim) if top in sys.modules else importlib.util.find_spec(top) is None


class _Shim(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        for shim in MODULES[self.__name__] if not name.startswith("__") else ():
            if name in (module := importlib.import_module(f"tfengine.compat.legacy.{shim}")).__all__:
                return getattr(module, name)
        raise AttributeError(name if name.startswith("__") else _lacking(self.__name__, name))


def offered_by(name: str) -> list[str]:
    modules = [importlib.import_module(f"tfengine.compat.legacy.{shim}") for shim in MODULES[name]]
    return [item for module in modules for item in module.__all__]


def _lacking(module: str, name: str) -> str:
    inner = [other.rpartition(".")[2] for other in MODULES if other.rpartition(".")[0] == module]
    hint = _INSTEAD.get(name) or _INSTEAD.get(f"{module}.{name}") or suggest(name, [*offered_by(module), *inner])
    return f'"{name}" of RETURNN\'s module "{module}" is not supported. {hint}'


def _provide(name: str, made: list[str]) -> None:
    if name not in MODULES:
        hint = _INSTEAD.get(name) or f'The nearest that works is "{nearest(name, MODULES, cutoff=0)}".'
        raise UnsupportedImportError(f'RETURNN\'s module "{name}" is not supported. {hint}')
    if name not in sys.modules:
        parent, _, child = name.rpartition(".")
        module = _Shim(name)
        vars(module).update(__path__=[])
        if parent:
            _provide(parent, made)
            setattr(sys.modules[parent], child, module)
        sys.modules[name] = module
        made.append(name)


def _provide_item(module: str, item: str, made: list[str]) -> None:
    if f"{module}.{item}" in MODULES:
        _provide(f"{module}.{item}", made)
    elif item == "*":
        vars(sys.modules[module]).update(__all__=offered_by(module))
    elif item not in offered_by(module):
        raise UnsupportedImportError(_lacking(module, item))
