"""TensorFlow, imported on first use: it takes seconds, and reading or checking a config does not need it."""

import ctypes
import functools
import gc
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

_owns_process = False
_on_load: list[Callable[[], None]] = []
_UNNEEDED = ("jax", "keras.src.optimizers", "pandas", "scipy", "tensorboard")
"""TensorFlow imports these if it can, which doubles its own time. Its graphs need none of them."""


@functools.cache
def load_tensorflow() -> Any:
    """Import TensorFlow without its start-up messages. Set TF_CPP_MIN_LOG_LEVEL=0 to see them."""
    tensorflow = _import_quietly()
    while _on_load:
        _on_load.pop(0)()
    return tensorflow


@contextmanager
def when_loaded(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` now if TensorFlow is imported, or else as soon as the block imports it."""
    if "tensorflow" in sys.modules:
        callback()
    else:
        _on_load.append(callback)
    try:
        yield
    finally:
        if callback in _on_load:
            _on_load.remove(callback)


def _import_quietly() -> Any:
    if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        import tensorflow

        return tensorflow
    # Some messages are written before TensorFlow reads its log level, and straight to the file descriptor.
    sys.stderr.flush()
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as messages:
        os.dup2(messages.fileno(), 2)
        try:
            with _in_haste() if _owns_process else nullcontext():
                import tensorflow
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
    return tensorflow


@contextmanager
def _in_haste() -> Iterator[None]:
    hidden = [name for name in _UNNEEDED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # what an import makes stays to the end, so the collector need never look at it
        gc.enable()
        for name in hidden:
            del sys.modules[name]


def tune_process() -> None:
    """Settings that speed up a CPU but hold for the whole process, so only the command line makes them."""
    global _owns_process
    _owns_process = True
    # oneDNN's ops hand even tiny products to a thread pool, which slows the loops of recurrent layers.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        # Keep freed memory: by default it goes back to the system, and every step faults it in again.
        trim_threshold, top_pad, most_mappings = -1, -2, -4
        for option, value in ((trim_threshold, 2**31 - 1), (top_pad, 64 << 20), (most_mappings, 0)):
            ctypes.CDLL(None).mallopt(option, value)


def registered_gradients() -> dict[str, Any]:
    """Each use of `tf.custom_gradient` adds an entry here, which keeps its whole graph alive until it is deleted."""
    load_tensorflow()
    return sys.modules["tensorflow.python.framework.ops"]._gradient_registry._registry


class _LazyTensorFlow:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # introspection must not start the import
            raise AttributeError(name)
        return getattr(load_tensorflow(), name)


tf: Any = _LazyTensorFlow()
