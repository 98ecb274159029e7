"""Pickle objects for a worker process, including functions and classes that a config or a script defines."""

import functools
import importlib.util
import io
import pickle
import sys
import types
from typing import Any

from tfengine.errors import DataError


class ProcessLocal:
    """A base class for state that belongs to one process. A pickled or deep copy of it starts empty."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()


def pack(value: object, owner: str) -> bytes:
    """Pickle `value` for another process. If that fails, raise a `DataError` that names `owner`."""
    buffer = io.BytesIO()
    try:
        _pickler()(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError) as error:
        raise DataError(
            f"{owner}: cannot be sent to another process ({error}). Open files and the like where they are read, "
            "or do without processes (num_workers=0, use_worker_proc=False)."
        ) from None
    return buffer.getvalue()


@functools.cache
def _pickler() -> type[pickle.Pickler]:
    """Return a pickler class that sends code by value if a worker could not import it, which needs cloudpickle."""
    has_cloudpickle = importlib.util.find_spec("cloudpickle") is not None
    cloudpickle = importlib.import_module("cloudpickle") if has_cloudpickle else None
    base: Any = cloudpickle.Pickler if cloudpickle else pickle.Pickler

    class Pickler(base):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            is_code = isinstance(value, type | types.FunctionType)
            module = sys.modules.get(value.__module__) if is_code else None
            is_unimportable = module is not None and not _can_import(module.__name__.partition(".")[0])
            if cloudpickle:
                if is_unimportable:
                    cloudpickle.register_pickle_by_value(module)
                return super().reducer_override(value)
            if is_unimportable or (is_code and "<" in value.__qualname__):  # a lambda, or defined inside a function
                raise pickle.PicklingError(f"{value.__qualname__} needs `pip install cloudpickle`")
            return NotImplemented

    return Pickler


def _can_import(package: str) -> bool:
    """Return whether a new interpreter could import the package. Being in `sys.modules` does not prove that."""
    if package in sys.stdlib_module_names or package == "tfengine":
        return True
    return package != "__main__" and any(finder.find_spec(package, None) for finder in sys.meta_path)


def import_hook() -> Any:
    """Return the finder for the running config's imports, or None. The config's functions need it in a worker too."""
    return next((finder for finder in sys.meta_path if hasattr(finder, "install_in_worker")), None)
