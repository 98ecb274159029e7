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
from tfengine.monitoring.metrics_file import METRICS, MetricRecord
from tfengine.monitoring.metrics_writer import MetricsWriter
from tfengine.runtime.loss_totals import BatchSums
from tfengine.runtime.passes import PassResult


class MetricsReporter:
    """Only that of rank 0 writes. It adds no collective, so records of steps are of that rank's batches."""

    def __init__(self, settings: Settings, rank: int, writer: BackgroundWriter) -> None:
        self._interval, self._writer = settings.run.metrics_interval_steps, writer
        self._metrics_writer = None if rank else _metrics_writer(settings.checkpoints.model, settings.run.tf_log_dir)
        self._pending_rewind: Callable[[], None] | None = None
        self.begin_epoch(0)

    def rewind_to(self, start: Start, step: int, *, keep_old: bool) -> None:
        """This waits for the first record, so that a run with nothing left to do changes no file."""

        def should_keep(record: MetricRecord) -> bool:
            is_begun = start.is_within_epoch and record.epoch == start.epoch + 1 and record.span == "steps"
            return record.epoch <= start.epoch or (is_begun and record.step <= step)

        if self._metrics_writer:
            self._pending_rewind = functools.partial(self._metrics_writer.rewind, should_keep, keep_old=keep_old)

    def begin_epoch(self, epoch: int) -> None:
        self._epoch, self._since, self._frames = epoch, time.monotonic(), 0

    def note_step(self, result: PassResult, losses: BatchSums, norm: float, step: int) -> None:
        """After each step that was not skipped."""
        self._writer.raise_if_failed()  # now, and not only at the next save
        if self._metrics_writer and self._interval:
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
        if self._metrics_writer:
            self._writer.submit(self._metrics_writer.sync)

    def _add_steps(self, result: PassResult) -> None:
        recent, now = result.recent, time.monotonic()
        figures = {"learning_rate": result.rate, "gradient_norm": statistics.fmean(recent.norms)}
        if result.own_frames > self._frames:
            figures["frames_per_second"] = (result.own_frames - self._frames) / max(now - self._since, 1e-9)
        self._add("steps", "train", self._epoch, recent.step, recent.scores.named("train") | figures)
        recent.clear()
        self._since, self._frames = now, result.own_frames

    def _add(self, span: Literal["steps", "epoch"], name: str, epoch: int, step: int, values: dict[str, float]) -> None:
        if self._pending_rewind:
            self._writer.submit(self._pending_rewind)
            self._pending_rewind = None
        if self._metrics_writer:
            record = MetricRecord(span, name, epoch, step, round(time.time(), 3), dict(values))
            self._writer.submit(functools.partial(self._metrics_writer.add, record))


def _metrics_writer(model: str, tf_log_dir: str | bool) -> MetricsWriter:
    folder = tf_log_dir if isinstance(tf_log_dir, str) else tf_log_dir and f"{model}.tensorboard"
    return MetricsWriter(Path(model + METRICS), Path(folder) if folder else None)
