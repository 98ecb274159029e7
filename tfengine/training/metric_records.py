"""Monitor: turns the steps and passes of a training into records of figures."""

import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from tfengine.checkpoints.background_writer import BackgroundWriter
from tfengine.checkpoints.names import Start
from tfengine.config.keys.settings import Settings
from tfengine.monitoring.metrics_file import METRICS, Record
from tfengine.monitoring.metrics_writer import Recorder
from tfengine.runtime.loss_totals import BatchSums
from tfengine.runtime.passes import PassResult


class Monitor:
    """Only that of rank 0 writes. It adds no collective, so records of steps are of that rank's batches."""

    def __init__(self, settings: Settings, rank: int, writer: BackgroundWriter) -> None:
        self._interval, self._writer = settings.run.metrics_interval_steps, writer
        self._recorder = None if rank else _recorder(settings.checkpoints.model, settings.run.tf_log_dir)
        self._go_back: Callable[[], None] | None = None
        self.begin_epoch(0)

    def go_back_to(self, start: Start, step: int, *, keep_old: bool) -> None:
        """This waits for the first record, so that a run with nothing left to do changes no file."""

        def holds(record: Record) -> bool:
            is_begun = start.is_within_epoch and record.epoch == start.epoch + 1 and record.span == "steps"
            return record.epoch <= start.epoch or (is_begun and record.step <= step)

        if self._recorder:
            self._go_back = functools.partial(self._recorder.go_back, holds, keep_old=keep_old)

    def begin_epoch(self, epoch: int) -> None:
        self._epoch, self._since, self._frames = epoch, time.monotonic(), 0

    def note_step(self, result: PassResult, losses: BatchSums, norm: float, step: int) -> None:
        """After each step that was not skipped."""
        self._writer.raise_if_failed()  # now, and not only at the next save
        if self._recorder and self._interval:
            recent = result.recent
            recent.scores.add(losses)
            recent.norms.append(norm)
            recent.step = step
            if step % self._interval == 0:
                self._add_steps(result)

    def end_epoch(self, result: PassResult, step: int) -> None:
        if result.recent.norms:
            self._add_steps(result)
        figures = {"learning_rate": result.rate, "gradient_norm": result.gradient_norm}
        figures |= {"frames_per_second": result.frames / result.seconds} if result.frames else {}
        self._add("epoch", "train", self._epoch, step, result.scores.named("train") | figures)

    def note_scores(self, dataset: str, scores: dict[str, float], epoch: int, step: int) -> None:
        self._add("epoch", dataset, epoch, step, scores)

    def sync(self) -> None:
        if self._recorder:
            self._writer.submit(self._recorder.sync)

    def _add_steps(self, result: PassResult) -> None:
        recent, now = result.recent, time.monotonic()
        figures = {"learning_rate": result.rate, "gradient_norm": statistics.fmean(recent.norms)}
        if result.own_frames > self._frames:
            figures["frames_per_second"] = (result.own_frames - self._frames) / max(now - self._since, 1e-9)
        self._add("steps", "train", self._epoch, recent.step, recent.scores.named("train") | figures)
        recent.clear()
        self._since, self._frames = now, result.own_frames

    def _add(self, span: Literal["steps", "epoch"], name: str, epoch: int, step: int, values: dict[str, float]) -> None:
        if self._go_back:
            self._writer.submit(self._go_back)
            self._go_back = None
        if self._recorder:
            record = Record(span, name, epoch, step, round(time.time(), 3), dict(values))
            self._writer.submit(functools.partial(self._recorder.add, record))


def _recorder(model: str, tf_log_dir: str | bool) -> Recorder:
    folder = tf_log_dir if isinstance(tf_log_dir, str) else tf_log_dir and f"{model}.tensorboard"
    return Recorder(Path(model + METRICS), Path(folder) if folder else None)
