"""TensorFlow, imported on first use: it takes seconds, and reading or checking a config does not need it."""

import functools
import os
import sys
import tempfile
from typing import Any


@functools.cache
def load_tensorflow() -> Any:
    """Import TensorFlow without its start-up messages. Set TF_CPP_MIN_LOG_LEVEL=0 to see them."""
    if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        import tensorflow

        return tensorflow
    # Some messages are written before TensorFlow reads its log level, and straight to the file descriptor.
    sys.stderr.flush()
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as messages:
        os.dup2(messages.fileno(), 2)
        try:
            import tensorflow
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
    return tensorflow


class _LazyTensorFlow:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # introspection must not start the import
            raise AttributeError(name)
        return getattr(load_tensorflow(), name)


tf: Any = _LazyTensorFlow()
