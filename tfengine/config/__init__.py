"""Run config files, override their keys from the command line, and read validated settings from them.

``loading`` runs a file into a :class:`Config`, ``keys.settings`` validates its keys into frozen dataclasses, ``checks``
refuses what would have no effect, and ``stages`` gives the network and the settings of each epoch.
"""

from tfengine.config.config import Config

__all__ = ["Config"]
