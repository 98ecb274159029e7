"""The running config, and values that depend on the epoch."""

import sys

from tfengine.config import Config
from tfengine.config.loading import MODULE_NAME
from tfengine.config.pretraining import EpochValue as WrapEpochValue

__all__ = ["WrapEpochValue", "get_global_config"]


def get_global_config() -> Config:
    """Return the config that is running. A function in a config file gets its own, whatever other threads run."""
    return sys._getframe(1).f_globals.get("__config__") or vars(sys.modules[MODULE_NAME])["__config__"]
