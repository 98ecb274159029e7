"""The Python API: `tfengine.train` and `tfengine.load`."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from tfengine.config.overrides import with_task
from tfengine.distributed import Launch
from tfengine.distributed.launch import detect_launch
from tfengine.errors import ConfigError, Stopped
from tfengine.inference.predictor import Predictor
from tfengine.runner.config_folder import choose_folder
from tfengine.runner.jobs import run_in_one_process
from tfengine.runner.opening import ConfigLike, open_config
from tfengine.runner.process_state import restore_process_state
from tfengine.runner.tasks import run_task
from tfengine.runtime.signals import StopRequest
from tfengine.runtime.working_folder import one_at_a_time, working_in


def train(config: ConfigLike, **overrides: Any) -> list[dict[str, float]]:
    """Train the config's network, or resume its training, as ``tfengine train`` does.

    Ctrl-C saves a checkpoint after the current step, and then raises ``KeyboardInterrupt``.

    :param config: The path of a config file, or a dict of config keys.
    :param overrides: Keys, or variables of the config file, as with ``++key value``. ``train`` and ``dev`` may be data
        in memory, such as ``(X, y)``.
    :return: A dict for each finished epoch, with ``epoch``, ``learning_rate`` and the scores.
    :raises tfengine.errors.UserError: If the config or the data is bad, or an override would have no effect.
    """
    overrides = with_task(overrides, "train", "train")
    with _calling(config, overrides, detect_launch(os.environ)) as arguments, _StopOnCtrlC() as stop:
        try:
            report = run_task(*arguments, stop)
        except Stopped as stopped:
            raise KeyboardInterrupt(f"{stopped}. Repeat the call to resume.") from None
    return report["epochs"] if report else []


def load(config: ConfigLike, epoch: int | str | None = None, **overrides: Any) -> Predictor:
    """Load the trained model of a config.

    :param config: The path of a config file, or a dict of config keys.
    :param epoch: Chooses the checkpoint, as the key ``load_epoch`` does: a number, ``"best"`` or ``"average"``.
    :param overrides: As for :func:`train`. Repeat those that have shaped the network or named the ``model``.
    :raises tfengine.errors.UserError: If there is no such checkpoint, or an override would have no effect.
    """
    if epoch is not None:
        if "load_epoch" in overrides:
            raise ConfigError('"epoch" replaces "load_epoch". Remove one of the two.')
        overrides = {"load": None, **overrides, "load_epoch": epoch}
    overrides = with_task(overrides, "load", "search")
    with _calling(config, overrides, Launch()) as arguments, open_config(*arguments, launch=Launch()) as opened:
        return run_in_one_process(opened, "predict", lambda job: Predictor(job, opened.imports.activate_if_idle))


@contextlib.contextmanager
def _calling(
    config: ConfigLike, overrides: Mapping[str, Any], launch: Launch
) -> Iterator[tuple[ConfigLike, Mapping[str, Any]]]:
    """Take the process for a call, and enter the config's folder. Yield the config and the overrides to use there."""
    overrides = {key: _as_override(value) for key, value in overrides.items()}
    with one_at_a_time, restore_process_state():
        try:
            folder, config, overrides = choose_folder(config, overrides, launch)
            with working_in(folder):
                yield config, overrides
        except ConfigError as error:
            error.args = (str(error).replace("command line: ", "overrides: ", 1),)
            raise


def _as_override(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


class _StopOnCtrlC(StopRequest):
    """A stop request that handles only Ctrl-C. It never ends the process, which may be a notebook's kernel."""

    def __enter__(self) -> Self:
        self._undo = contextlib.ExitStack()
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            self._undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, self._handle))
        return self

    def _handle(self, number: int, frame: object) -> None:
        if self.is_requested:
            raise KeyboardInterrupt
        super()._handle(number, frame)
