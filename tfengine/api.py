"""`tfengine.train` and `tfengine.load`."""

import functools
import os
import signal
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Self

from tfengine.config import Config
from tfengine.config.loading import config_from_dict
from tfengine.distributed import Launch
from tfengine.errors import ConfigError, Stopped
from tfengine.inference.predictor import Predictor
from tfengine.runner.run import load_for_rank, run_alone, run_ranks
from tfengine.runtime.signals import StopRequest

ConfigLike = str | os.PathLike[str] | Mapping[str, Any]
# A running config has the process's import hook and log handlers to itself.
_one_at_a_time = threading.RLock()


def train(config: ConfigLike) -> list[dict[str, float]]:
    """Train the config's network or go on where it stopped, as `tfengine train` does.

    `config` is the path of a config file, or a dict of its keys. Ctrl-C saves after the current step.
    Returns a dict for each finished epoch, with `epoch`, `learning_rate` and the scores.
    """
    with _one_at_a_time, _Interrupts() as stop:
        try:
            figures = run_ranks(functools.partial(_read, config, {"task": "train"}), stop, debug=False, task=None)
        except Stopped as stopped:
            raise KeyboardInterrupt(f"{stopped}. The same call goes on from there.") from None
    return figures["epochs"] if figures else []


def load(config: ConfigLike, epoch: int | str | None = None) -> Predictor:
    """The trained model of a config, given as a path or a dict. `epoch` is its key `load_epoch`."""
    chosen = {} if epoch is None else {"load_epoch": epoch, "load": None}
    with _one_at_a_time:
        return run_alone(functools.partial(_read, config, {"task": "search", **chosen}), Predictor, "predict")


def _read(config: ConfigLike, changes: Mapping[str, Any], launch: Launch) -> Config:
    if isinstance(config, Mapping):
        made = config_from_dict(config, rank=launch.rank, num_ranks=launch.num_ranks)
        made.update(changes)
        return made
    if not isinstance(config, str | os.PathLike):
        raise ConfigError(f"found a {type(config).__name__} as the config. Give the path of a file, or a dict of keys.")
    return load_for_rank(os.fspath(config), {key: str(value) for key, value in changes.items()}, launch)


class _Interrupts(StopRequest):
    """Hears Ctrl-C alone and never ends the process, which belongs to the caller and may be a notebook's kernel."""

    def __enter__(self) -> Self:
        self._undo = ExitStack()
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            self._undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, self._handle))
        return self

    def _handle(self, number: int, frame: object) -> None:
        if self.is_requested:
            raise KeyboardInterrupt
        super()._handle(number, frame)
