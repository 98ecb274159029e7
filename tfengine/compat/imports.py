"""Give each config its own imports: the files beside it, stand-ins for RETURNN's modules, and TensorFlow 1.

Python has one `sys.modules` and one `sys.path` per process. `ConfigImports` therefore adds a config's entries only
while that config runs, and keeps them for the next time. Python's import function is not replaced: the config and the
user's modules get their own `__builtins__`, whose `__import__` also works after the config has stopped running.
"""

import ast
import builtins
import contextlib
import functools
import glob
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from tfengine.compat.returnn_modules import (
    MODULES,
    StandInModule,
    is_old_style_name,
    stand_in_spec,
    unsupported_module_error,
)
from tfengine.compat.tf1_detection import tensorflow_for
from tfengine.config.loading import MODULE_NAME
from tfengine.config.source import ConfigSource
from tfengine.errors import ConfigError, is_users_file

_activations: list["ConfigImports"] = []
"""One entry for each open `ConfigImports.activate` block. The last one is installed in `sys`."""
_activation_lock = threading.RLock()


class ConfigImports:
    """The modules and the import path of one config. While it is active, it is also a finder on `sys.meta_path`.

    `folder` holds the config file. It is None for a config that is given as a dict.
    """

    def __init__(self, folder: str | None) -> None:
        self._folder = folder
        self._path = [*sys.path]
        self._callers_folders = {_folder_of_main_program(), *(other._folder for other in _activations)}
        if folder and folder not in self._path:
            self._path.append(folder)  # last, so that a user's `random.py` hides no library
        self._own_packages = {MODULE_NAME, "returnn"}
        """The top-level names in `sys.modules` that belong to this config."""
        self._own_modules: dict[str, ModuleType] = {}
        """The modules of those packages, while the config is not active."""
        self._callers_path: list[str] = []
        self._callers_modules: dict[str, ModuleType] = {}
        self._own_packages |= self._imported_modules_that_the_folder_also_has()

    def __reduce__(self) -> tuple[type, tuple[str | None]]:
        return type(self), (self._folder,)

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        """Put this config's modules and path into `sys` for the block. Blocks may nest, also for different configs."""
        with _changing_activations():
            _activations.append(self)
        try:
            yield
        finally:
            with _changing_activations():
                del _activations[len(_activations) - 1 - _activations[::-1].index(self)]

    def activate_if_idle(self) -> contextlib.AbstractContextManager[None]:
        """Like `activate`, but do not disturb another config that is running, such as a training in another thread."""
        if _activations and _activations[-1] is not self:
            return contextlib.nullcontext()
        return self.activate()

    def install_in_worker(self) -> None:
        """Activate these imports for the rest of a data worker's life."""
        with _changing_activations():
            _activations.append(self)
        # Unpickled functions lose their own `__builtins__`. The process is ours, so it can have the import function.
        builtins.__import__ = functools.partial(self._import, builtins.__import__, functools.cache(_parse_file))

    def builtins_for(self, tree: ast.Module | None = None) -> dict[str, Any]:
        """Return the `__builtins__` for one file of the user. `tree` is its syntax tree, if it is parsed already."""
        parse = functools.cache(lambda path: tree or _parse_file(path))
        return {**vars(builtins), "__import__": functools.partial(self._import, builtins.__import__, parse)}

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        """Find a module for Python's import system, and record whether it belongs to this config."""
        package = name.partition(".")[0]
        if package == "returnn" or isinstance(sys.modules.get(package), StandInModule):
            return stand_in_spec(name)
        spec = _find_with_other_finders(name, path, target)
        if path is None and (spec is None or self._is_beside_caller(spec)):
            spec = self._find_in_folder(name) or spec
        if spec is None:
            if not is_old_style_name(name):  # checked last, so that a user's own `Util.py` wins
                return None
            self._own_packages.add(name)
            return stand_in_spec(name)
        if _is_users_source(spec):
            spec.loader = _UserModuleLoader(name, str(spec.origin), self)
        if path is None and self._is_users_package(spec):
            self._own_packages.add(name)
        if isinstance(spec.loader, ExtensionFileLoader):  # compiled code cannot be imported a second time
            self._own_packages.discard(package)
        return spec

    def _is_beside_caller(self, spec: ModuleSpec) -> bool:
        """Return whether a module was found only because it lies beside the running program, or another config."""
        location = next(iter(spec.submodule_search_locations or [spec.origin or ""]))
        return _is_users_source(spec) and os.path.dirname(os.path.abspath(location)) in self._callers_folders

    def _find_in_folder(self, name: str) -> ModuleSpec | None:
        if not self._folder:
            return None
        spec = PathFinder.find_spec(name, [self._folder])
        return spec if spec and _is_users_source(spec) else None

    def _is_users_package(self, spec: ModuleSpec) -> bool:
        """Return whether a top-level module or package is the user's own code, and not an installed library."""
        locations = list(spec.submodule_search_locations or [spec.origin or ""])
        folders = {os.path.dirname(location) for location in locations}
        if spec.origin is None:  # a folder without `__init__.py`
            return bool(locations) and not any(map(self._holds_libraries, folders))
        return _is_users_source(spec) and not any(map(self._holds_libraries, folders))

    def _holds_libraries(self, folder: str) -> bool:
        """Return whether pip has installed packages into a folder, as `pip install --target` does."""
        return folder != self._folder and bool(glob.glob("*-info", root_dir=folder))

    def _imported_modules_that_the_folder_also_has(self) -> set[str]:
        """Return the names under which the caller has imported other files than those beside the config."""
        if not self._folder:
            return set()
        try:
            names = {entry.removesuffix(".py") for entry in os.listdir(self._folder)}
        except OSError:
            return set()
        clashing = set()
        for name in names & sys.modules.keys():
            imported, beside_config = getattr(sys.modules[name], "__spec__", None), self._find_in_folder(name)
            if name == "__main__" or not imported or not beside_config or not self._is_users_package(imported):
                continue
            if os.path.realpath(str(imported.origin)) != os.path.realpath(str(beside_config.origin)):
                clashing.add(name)
        return clashing

    def _import(
        self,
        real_import: Callable[..., Any],
        parse: Callable[[str], ast.Module | None],
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        """Run an `import` statement of the user's code."""
        file = (globals or {}).get("__file__") or ""
        if level == 0 and name == "tensorflow" and is_users_file(file):
            return tensorflow_for(parse(file))
        if level == 0 and name.startswith("returnn.") and name not in MODULES:
            raise unsupported_module_error(name)  # the finder would see only the first part that is unknown
        with self.activate():
            return real_import(name, globals, locals, fromlist or (), level)

    def _install(self) -> None:
        self._callers_path = [*sys.path]
        sys.path[:] = self._path + [entry for entry in sys.path if entry not in self._path]
        self._callers_modules = _pop_modules(self._own_packages)
        sys.modules.update(self._own_modules)
        sys.meta_path.insert(0, self)

    def _uninstall(self) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        self._own_modules = _pop_modules(self._own_packages)
        sys.modules.update(self._callers_modules)
        self._path = [*sys.path]
        sys.path[:] = self._callers_path


class _UserModuleLoader(SourceFileLoader):
    """Loads a file of the user with the config's `__builtins__`."""

    def __init__(self, name: str, path: str, imports: ConfigImports) -> None:
        super().__init__(name, path)
        self._imports = imports

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._imports.builtins_for()
        super().exec_module(module)


@contextlib.contextmanager
def _changing_activations() -> Iterator[None]:
    """Let the block change `_activations`, and then install the last entry in place of the previous one."""
    with _activation_lock:
        before = _activations[-1] if _activations else None
        yield
        after = _activations[-1] if _activations else None
        if before is after:
            return
        if before:
            before._uninstall()
        if after:
            after._install()


def _folder_of_main_program() -> str | None:
    """Return the folder that Python has put first on the path, unless the user has also put it on PYTHONPATH."""
    folder = os.path.abspath(sys.path[0]) if sys.path else None
    chosen = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return None if folder in chosen else folder


def _pop_modules(packages: set[str]) -> dict[str, ModuleType]:
    """Remove these top-level packages and their submodules from `sys.modules`, and return them."""
    imported = packages & sys.modules.keys()
    if not imported:
        return {}
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in imported}


def _find_with_other_finders(name: str, path: Sequence[str] | None, target: Any) -> ModuleSpec | None:
    """Ask the finders that come after the config's own on `sys.meta_path`."""
    finders = list(sys.meta_path)
    first = next((index + 1 for index, finder in enumerate(finders) if isinstance(finder, ConfigImports)), 0)
    for finder in finders[first:]:
        if hasattr(finder, "find_spec"):
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                return spec
    return None


def _is_users_source(spec: ModuleSpec) -> bool:
    return type(spec.loader) in (SourceFileLoader, _UserModuleLoader) and is_users_file(spec.origin or "")


def _parse_file(path: str) -> ast.Module | None:
    try:
        return ConfigSource(path).tree
    except ConfigError:
        return None
