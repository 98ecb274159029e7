"""The Python API: `tfengine.train` and `tfengine.load`."""

import signal
import threading
from contextlib import ExitStack
from typing import Self

from tfengine.distributed import Launch
from tfengine.errors import Stopped
from tfengine.inference.predictor import Predictor
from tfengine.runner.jobs import run_in_one_process
from tfengine.runner.opening import ConfigLike, open_config
from tfengine.runner.process_state import restore_process_state
from tfengine.runner.tasks import run_task
from tfengine.runtime.signals import StopRequest

# A running config changes the process's import path and log handlers, so calls from several threads take turns.
_one_at_a_time = threading.RLock()


def train(config: ConfigLike) -> list[dict[str, float]]:
    """Train the config's network, or resume its training, as `tfengine train` does.

    `config` is the path of a config file, or a dict of config keys. Returns a dict for each finished epoch, with
    `epoch`, `learning_rate` and the scores. Ctrl-C saves a checkpoint after the current step, and then raises
    `KeyboardInterrupt`.
    """
    with _one_at_a_time, restore_process_state(), _StopOnCtrlC() as stop:
        try:
            report = run_task(config, {"task": "train"}, stop)
        except Stopped as stopped:
            raise KeyboardInterrupt(f"{stopped}. Repeat the call to resume.") from None
    return report["epochs"] if report else []


def load(config: ConfigLike, epoch: int | str | None = None) -> Predictor:
    """Load the trained model of a config, for predicting.

    `config` is the path of a config file, or a dict of config keys. `epoch` chooses the checkpoint, and takes the
    same values as the config key `load_epoch`, such as a number or "best".
    """
    overrides: dict[str, object] = {"task": "search"}
    if epoch is not None:
        overrides |= {"load_epoch": epoch, "load": None}
    with _one_at_a_time, restore_process_state(), open_config(config, overrides, launch=Launch()) as opened:
        return run_in_one_process(opened, "predict", lambda job: Predictor(job, opened.imports.activate_if_idle))


class _StopOnCtrlC(StopRequest):
    """A stop request that handles only Ctrl-C. It never ends the process, which may be a notebook's kernel."""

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
