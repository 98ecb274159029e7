"""Turn the steps and passes of a training into metric records."""

import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from tfengine.backend.private import chrome_trace
from tfengine.checkpoints.background_writer import BackgroundWriter
from tfengine.checkpoints.names import Start
from tfengine.config.keys.settings import Settings
from tfengine.files import write_atomically
from tfengine.monitoring.metrics_file import METRICS, MetricRecord
from tfengine.monitoring.metrics_writer import MetricsWriter
from tfengine.runtime.loss_totals import BatchSums
from tfengine.runtime.passes import PassResult


class MetricsReporter:
    """Collects losses, gradient norms and speeds, and hands their records to the background writer.

    Only rank 0 writes. It adds no communication, so the records of steps cover only that rank's batches.
    """

    def __init__(self, settings: Settings, rank: int, writer: BackgroundWriter) -> None:
        self._interval, self._writer = settings.run.metrics_interval_steps, writer
        self._metrics_writer = (
            None if rank else _make_metrics_writer(settings.checkpoints.model, settings.run.tf_log_dir)
        )
        self._timeline = f"{settings.checkpoints.model}.timeline.json"
        self._pending_rewind: Callable[[], None] | None = None
        self.begin_epoch(0)

    def rewind_to(self, start: Start, step: int, *, keep_old: bool) -> None:
        """Arrange to drop the records that are newer than the checkpoint.

        That happens only before the first new record, so a run with nothing left to do changes no file.
        """

        def should_keep(record: MetricRecord) -> bool:
            is_begun = start.is_within_epoch and record.epoch == start.epoch + 1 and record.span == "steps"
            return record.epoch <= start.epoch or (is_begun and record.step <= step)

        if self._metrics_writer:
            self._pending_rewind = functools.partial(self._metrics_writer.rewind, should_keep, keep_old=keep_old)

    def begin_epoch(self, epoch: int) -> None:
        self._epoch, self._since, self._frames = epoch, time.monotonic(), 0

    def note_step(self, result: PassResult, losses: BatchSums, norm: float, step: int, more: dict[str, float]) -> None:
        """Add a step that was not skipped, and write a record every `metrics_interval_steps`, with `more` figures."""
        self._writer.raise_if_failed()  # now, and not only at the next save
        if self._metrics_writer and self._interval:
            recent = result.recent
            recent.scores.add(losses)
            recent.norms.append(norm)
            recent.step = step
            if step % self._interval == 0:
                self._add_steps(result, more)

    def note_trace(self, step_stats: Any) -> None:
        """Replace the timeline file by that of a traced step."""
        text = chrome_trace(step_stats)
        self._writer.submit(functools.partial(write_atomically, self._timeline, text.encode()))

    def end_epoch(self, result: PassResult, step: int) -> None:
        """Write the record of the remaining steps, and that of the whole epoch."""
        if result.recent.norms:
            self._add_steps(result, {})
        figures = {"learning_rate": result.rate, "gradient_norm": result.gradient_norm}
        if result.frames:
            figures["frames_per_second"] = result.frames / result.seconds
        self._add("epoch", "train", self._epoch, step, result.scores.named("train") | figures)

    def note_scores(self, dataset: str, scores: dict[str, float], epoch: int, step: int) -> None:
        """Write the record of an evaluation."""
        self._add("epoch", dataset, epoch, step, scores)

    def sync(self) -> None:
        """Flush the records to the disk, in the background."""
        if self._metrics_writer:
            self._writer.submit(self._metrics_writer.sync)

    def _add_steps(self, result: PassResult, more: dict[str, float]) -> None:
        """Write one record for the steps since the last one."""
        recent, now = result.recent, time.monotonic()
        figures = {"learning_rate": result.rate, "gradient_norm": statistics.fmean(recent.norms), **more}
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


def _make_metrics_writer(model: str, tf_log_dir: str | bool) -> MetricsWriter:
    event_folder = None
    if tf_log_dir:
        event_folder = Path(tf_log_dir if isinstance(tf_log_dir, str) else f"{model}.tensorboard")
    return MetricsWriter(Path(model + METRICS), event_folder)
