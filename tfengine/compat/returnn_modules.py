"""The RETURNN modules that a config may import, as stand-ins that are filled from `tfengine.compat.legacy`."""

import importlib
import importlib.abc
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tfengine.errors import UserError, nearest, suggest

# For each RETURNN module, the modules in `legacy` whose `__all__` it offers.
_TOP_LEVEL = {
    "Config": ["configs"],
    "GeneratingDataset": ["vocabularies"],
    "HyperParamTuning": ["tuning"],
    "LmDataset": ["vocabularies"],
    "Pretrain": ["configs"],
    "TFCompat": ["tf1"],
    "TFNetworkLayer": ["custom_layers"],
    "TFUtil": ["functions", "data"],
    "Util": ["utilities"],
    "extern": [],
    "extern.HawkAaronWarpTransducer": ["transducer"],
}
_IN_PACKAGE = {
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
    "returnn.tensor.dim": ["data"],
    "returnn.tensor.marked_dim": ["data"],
    "returnn.tf": [],
    "returnn.tf.compat": ["tf1"],
    "returnn.tf.hyper_param_tuning": ["tuning"],
    "returnn.tf.layers": [],
    "returnn.tf.layers.base": ["custom_layers"],
    "returnn.tf.layers.basic": ["custom_layers"],
    "returnn.tf.util": [],
    "returnn.tf.util.basic": ["functions", "data"],
    "returnn.tf.util.data": ["data"],
    "returnn.util": ["utilities"],
    "returnn.util.basic": ["utilities"],
}
MODULES = _TOP_LEVEL | _IN_PACKAGE
_UNSUPPORTED = ("TFEngine", "TFHorovod", "TFNativeOp", "TFNetwork", "TFNetworkRecLayer", "TFUpdater", "Dataset", "Log")
_ALTERNATIVES = {
    "TFHorovod": "The rank is config.rank, and their number config.num_ranks.",
    "returnn.tf.horovod": "The rank is config.rank, and their number config.num_ranks.",
    "OpCodeCompiler": "Compile the op beforehand, and load it with tf.load_op_library.",
}


class UnsupportedImportError(UserError, ImportError):
    """A config imports a part of RETURNN that has no stand-in. The config may catch this as an `ImportError`."""


class StandInModule(ModuleType):
    """Stands in for one RETURNN module. It imports the code behind a name when that name is first used."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return offered_names(self.__name__)
        if name.startswith("__"):
            raise AttributeError(name)
        for source in MODULES[self.__name__]:
            module = importlib.import_module(f"tfengine.compat.legacy.{source}")
            if name in module.__all__:
                return getattr(module, name)
        raise AttributeError(_unsupported_name_message(self.__name__, name))

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        return importlib.import_module, (self.__name__,)


class _StandInLoader(importlib.abc.Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return StandInModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Do nothing, since a stand-in has no code of its own."""


def is_old_style_name(name: str) -> bool:
    """Return whether `name` is a top-level module of old RETURNN versions, such as `TFUtil`."""
    return name in _TOP_LEVEL or name in _UNSUPPORTED


def stand_in_spec(name: str) -> ModuleSpec:
    """Return the import spec of the stand-in for a RETURNN module, or raise an `UnsupportedImportError`."""
    if name in MODULES:
        return ModuleSpec(name, _StandInLoader(), is_package=True)
    parent, _, child = name.rpartition(".")
    if parent in MODULES:  # Python tries a submodule when `from parent import child` finds no attribute
        raise UnsupportedImportError(_unsupported_name_message(parent, child))
    raise unsupported_module_error(name)


def unsupported_module_error(name: str) -> UnsupportedImportError:
    hint = _ALTERNATIVES.get(name) or f'The nearest that works is "{nearest(name, MODULES, cutoff=0)}".'
    return UnsupportedImportError(f'RETURNN\'s module "{name}" is not supported. {hint}')


def offered_names(module: str) -> list[str]:
    """Return the names that can be imported from a RETURNN module."""
    sources = [importlib.import_module(f"tfengine.compat.legacy.{source}") for source in MODULES[module]]
    return [name for source in sources for name in source.__all__]


def _unsupported_name_message(module: str, name: str) -> str:
    hint = _ALTERNATIVES.get(name) or _ALTERNATIVES.get(f"{module}.{name}")
    if not hint:
        submodules = [other.rpartition(".")[2] for other in MODULES if other.rpartition(".")[0] == module]
        hint = suggest(name, [*offered_names(module), *submodules])
    return f'"{name}" of RETURNN\'s module "{module}" is not supported. {hint}'
