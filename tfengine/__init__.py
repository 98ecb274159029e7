"""Train sequence models from layer dicts on TensorFlow graphs."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfengine.api import load, train

__version__ = "0.1.0"
__all__ = ["load", "train"]


def __getattr__(name: str) -> Any:
    """The engine is imported on first use, so that `tfengine.data` does not wait for it."""
    if name not in __all__:
        raise AttributeError(f"module 'tfengine' has no attribute {name!r}")
    from tfengine import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
