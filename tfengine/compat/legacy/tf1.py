"""A view of TensorFlow for code that was written for version 1. The real module is not changed."""

import functools
import types
from typing import Any

from tfengine.backend import load_tensorflow
from tfengine.errors import UserError

__all__ = ["v1", "v2"]  # noqa: F822


class _TensorFlow1(types.ModuleType):
    """Looks a name up in `tf.compat.v1` first, and then in TensorFlow 2."""

    def __getattr__(self, name: str) -> Any:
        real = load_tensorflow()
        if name == "contrib":
            raise UserError(
                "tf.contrib is no part of TensorFlow 2. Use the function's successor in tf or tf.compat.v1."
            )
        return getattr(real.compat.v1 if hasattr(real.compat.v1, name) else real, name)

    def __reduce__(self) -> tuple[Any, tuple[()]]:
        return tensorflow_1, ()

    @staticmethod
    def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
        """Select whole rows if `condition` is a vector, as version 1 does, and else broadcast as version 2 does."""
        real = load_tensorflow()
        ranks = [real.convert_to_tensor(value).shape.rank for value in (condition, x, y) if value is not None]
        chooses_rows = len(ranks) == 3 and ranks[0] == 1 and ranks[1] == ranks[2]
        return (real.compat.v1.where if chooses_rows else real.where)(condition, x, y, name)


@functools.cache
def tensorflow_1() -> Any:
    return _TensorFlow1("tensorflow")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    return getattr(load_tensorflow().compat, name)
