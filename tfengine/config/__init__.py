"""Config files: running them, overriding their keys, and reading checked settings from them."""

from tfengine.config.config import Config

__all__ = ["Config"]
