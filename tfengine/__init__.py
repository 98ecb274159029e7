"""Train sequence models from layer dicts on TensorFlow graphs."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfengine.api import load, train

__version__ = "0.1.0"
__all__ = ["load", "train"]


def __getattr__(name: str) -> Any:
    """Import `train` and `load` on first use, so that importing `tfengine.data` does not import the engine."""
    if name not in __all__:
        raise AttributeError(f"module 'tfengine' has no attribute {name!r}")
    from tfengine import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
