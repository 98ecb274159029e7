"""One pass over a dataset: feed each batch to a step, and keep count of what happened."""

import logging
import resource
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfengine.config.settings import RunSettings
from tfengine.data import FeedDictDataProvider
from tfengine.errors import DataError, NetworkError
from tfengine.network.emission import Emitted
from tfengine.training.model import Batch, name_some
from tfengine.training.progress import Progress
from tfengine.training.scores import Scores

log = logging.getLogger(__name__)


@dataclass
class PassResult:
    scores: Scores
    steps: int = 0
    frames: int = 0
    padded_frames: int = 0
    seconds: float = 0.0
    seconds_waiting: float = 0.0
    reported: dict[str, list[str]] = field(default_factory=dict)
    """By problem, the tags of the sequences that have it."""

    def summary(self, dataset: str) -> str:
        seconds = self.seconds or 1
        scores = [f"{name} {value:.4f}" for name, value in self.scores.named(dataset).items()]
        figures = [
            f"{self.steps} steps in {self.seconds:.1f} s",
            f"{self.frames / seconds:,.0f} frames/s",
            f"padding {1 - self.frames / self.padded_frames if self.padded_frames else 0:.1%}",
            f"waiting for data {self.seconds_waiting / seconds:.1%}",
        ]
        return " | ".join(", ".join(part) for part in (scores, figures) if part)


def run_pass(
    title: str,
    provider: FeedDictDataProvider,
    emitted: Emitted,
    step: Callable[[Batch], Mapping[str, Any]],
    settings: RunSettings,
) -> PassResult:
    """`step` returns the values of "reports" and, if there are any, of "losses"."""
    result, began = PassResult(Scores(with_exp=settings.calculate_exp_loss)), time.monotonic()
    with provider, Progress(title) as progress:
        waiting_since = began
        for batch in provider:
            result.seconds_waiting += time.monotonic() - waiting_since
            values = step(batch)
            _note_reports(result, emitted, values["reports"], batch, provider.get_dataset_name())
            result.scores.add(values.get("losses", {}))
            _count_frames(result, batch, provider.data_keys)
            progress.update(provider.get_complete_frac(), result.frames, result.scores.main())
            if settings.log_batch_size or settings.log_verbosity >= 5:
                _log_step(title, result, batch, provider.data_keys)
            waiting_since = time.monotonic()
    result.seconds = time.monotonic() - began
    if not result.steps:
        raise DataError(
            f'dataset "{provider.get_dataset_name()}": no sequence is left for {title}. '
            "Check max_seq_length, min_seq_length and partition_epoch."
        )
    for problem, tags in result.reported.items():
        log.warning(f"{title}, {problem}: {len(tags)} sequence{'s' * (len(tags) > 1)}, {name_some(tags)}")
    if settings.tf_log_memory_usage:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        log.info(f"{title}: peak host memory {peak:,.0f} MiB")
    return result


def _note_reports(result: PassResult, emitted: Emitted, marks: list[np.ndarray], batch: Batch, dataset: str) -> None:
    for report, marked in zip(emitted.reports, marks, strict=True):
        if marked.any():
            tags = batch["seq_tag"]
            # A batch of joined frames has one row for many tags.
            tags = [tags[row] for row in np.flatnonzero(marked)] if len(tags) == len(marked) else tags
            if report.fatal:
                place = f'layer "{report.layer}", dataset "{dataset}", sequence {name_some(tags)}'
                raise NetworkError(f"{place}: {report.problem}.", layer=report.layer)
            result.reported.setdefault(f'layer "{report.layer}": {report.problem}', []).extend(tags)


def _count_frames(result: PassResult, batch: Batch, keys: list[str]) -> None:
    """Counts the frames of "data", or else of the first key with a time axis."""
    timed = [key for key in ("data", *keys) if f"{key}_seq_lens" in batch]
    lengths = batch[f"{timed[0]}_seq_lens"] if timed else np.ones(len(batch["seq_tag"]), int)
    result.steps += 1
    result.frames += int(lengths.sum())
    result.padded_frames += int(lengths.max()) * len(lengths)


def _log_step(title: str, result: PassResult, batch: Batch, keys: list[str]) -> None:
    shapes = ", ".join(f"{key} {list(batch[key].shape)}" for key in keys)
    loss = result.scores.main()
    log.info(f"{title}, step {result.steps}: {shapes}" + ("" if loss is None else f", mean loss {loss:.4f}"))
