"""Import TensorFlow on first use. The import takes seconds, and reading or checking a config does not need it."""

import ctypes
import functools
import gc
import os
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from tfengine.files import discard_stderr

PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
"""The types of the ops that call a Python function, and so work only in the process that has built them."""
_owns_process = False
_imports_core_first = False
_on_load: list[Callable[[], None]] = []
_OPTIONAL_IMPORTS = ("jax", "keras.src.optimizers", "pandas", "scipy", "tensorboard")
"""TensorFlow imports these if they are installed, which doubles its import time. Its graphs need none of them."""


@functools.cache
def load_tensorflow() -> Any:
    """Import TensorFlow without its start-up messages. Set TF_CPP_MIN_LOG_LEVEL=0 to see them."""
    with _importing():
        import tensorflow
    _call_on_load()
    return tensorflow


def import_core_first() -> None:
    """Let `tf` import only TensorFlow's graphs and sessions, until something else of it is used.

    That is all that a cached graph needs, and saves more than a third of the time. Only the command line calls this.
    """
    global _imports_core_first
    _imports_core_first = True


@functools.cache
def _core() -> dict[str, Any]:
    from tfengine.backend.private import import_core

    with _importing():
        return import_core()


def _call_on_load() -> None:
    while _on_load:
        _on_load.pop(0)()


@contextmanager
def when_loaded(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` now if TensorFlow is imported, or else as soon as the block imports it."""
    if "tensorflow" in sys.modules or _core.cache_info().currsize:
        callback()
    else:
        _on_load.append(callback)
    try:
        yield
    finally:
        if callback in _on_load:
            _on_load.remove(callback)


@contextmanager
def _importing() -> Iterator[None]:
    """Let the block import TensorFlow without its messages and, on the command line, faster."""
    if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        yield
        return
    # Some messages are written before TensorFlow reads its log level, and straight to the file descriptor.
    with discard_stderr(), _speed_up_import() if _owns_process else nullcontext():
        yield


@contextmanager
def _speed_up_import() -> Iterator[None]:
    """Hide TensorFlow's optional imports and pause the garbage collector while the block runs."""
    hidden = [name for name in _OPTIONAL_IMPORTS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # the imported objects live until the process ends, so the collector can skip them
        gc.enable()
        for name in hidden:
            del sys.modules[name]


def tune_process() -> None:
    """Speed up computing on a CPU. The settings affect the whole process, so only the command line calls this."""
    global _owns_process
    _owns_process = True
    # oneDNN's ops hand even tiny matmuls to a thread pool, which slows the loops of recurrent layers.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        # Keep freed memory: by default it goes back to the system, and every step causes page faults.
        trim_threshold, top_pad, mmap_max = -1, -2, -4
        for option, value in ((trim_threshold, 2**31 - 1), (top_pad, 64 << 20), (mmap_max, 0)):
            ctypes.CDLL(None).mallopt(option, value)
        if len(os.sched_getaffinity(0)) <= 2:  # few threads compete, and each can then reuse what another has freed
            arena_max = -8
            ctypes.CDLL(None).mallopt(arena_max, 1)


class _LazyTensorFlow:
    """Stands in for the `tensorflow` module, or for the one at `path` in it. Using an attribute imports it."""

    def __init__(self, *path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # introspection must not start the import
            raise AttributeError(name)
        path = (*self._path, name)
        if _imports_core_first and "tensorflow" not in sys.modules and (core := _core()):
            _call_on_load()
            if (dotted := ".".join(path)) in core:
                return core[dotted]
            if any(known.startswith(f"{dotted}.") for known in core):
                return _LazyTensorFlow(*path)
        return functools.reduce(getattr, path, load_tensorflow())


tf: Any = _LazyTensorFlow()
