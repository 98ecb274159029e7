"""One pass over a dataset: hand out its batches, and add up the losses, counts and times."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tfengine.data import FeedDictDataProvider
from tfengine.data.feeding.resharding import ReshardedProvider
from tfengine.errors import NetworkError
from tfengine.network.emit.network import EmittedNetwork
from tfengine.progress import Progress
from tfengine.runtime.feeding import no_sequences_error
from tfengine.runtime.hardware import peak_memory
from tfengine.runtime.loss_totals import Scores
from tfengine.runtime.model import BatchArrays, Model, quote_tags
from tfengine.runtime.stalls import StallWatch

log = logging.getLogger(__name__)


class Pass:
    """Hands out the batches of one provider, and keeps the totals and the progress bar.

    Within `with`, take each batch, run the model on it, and `record` the values. After the block, `result` holds the
    totals of all ranks.
    """

    def __init__(
        self, title: str, provider: FeedDictDataProvider | ReshardedProvider, emitted: EmittedNetwork, model: Model
    ) -> None:
        self.title, self.result = title, PassResult(Scores(with_exp=model.settings.calculate_exp_loss))
        self._provider, self.emitted, self._settings, self._context = provider, emitted, model.settings, model.context
        self._dump_files, self._kept_states = model.dump_files, model.kept_states
        self._kept_states.clear()
        self._batches, self._progress = iter(provider), Progress(title)
        self._watch = StallWatch(model.settings.stall_warning_seconds, self._describe_step)
        self._global_step = model.global_step

    def __enter__(self) -> Self:
        self._began, self._stack = time.monotonic(), ExitStack()
        self._stack.enter_context(self._provider)
        self._stack.enter_context(self._progress)
        self._stack.enter_context(self._watch)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._stack:
            self.result.seconds = time.monotonic() - self._began
        if not failure:
            self._conclude()

    def __iter__(self) -> Iterator[BatchArrays]:
        while self.has_more():
            yield self.take()

    @property
    def is_resharded(self) -> bool:
        """Whether this pass reads what another number of ranks has left of an epoch."""
        return isinstance(self._provider, ReshardedProvider)

    def has_more(self) -> bool:
        """Wait until the provider has the next batch or has ended, and return whether there is one."""
        began = time.monotonic()
        self._watch.activity = f'the next batch of dataset "{self._provider.dataset.name}"'
        has_more = self._provider.have_more_data()
        self._watch.activity = None
        # After a change of ranks, this depends on the provider's thread before the wait, and so differs between runs.
        self.result.done = max(self.result.done, self._provider.position_frac())
        self.result.seconds_waiting += time.monotonic() - began
        return has_more

    def take(self) -> BatchArrays:
        """Return the next batch. Call `has_more` first."""
        batch = next(self._batches)
        self.result.seqs += self._provider.count_new_seqs()
        return batch

    def record(self, batch: BatchArrays, values: Mapping[str, Any]) -> None:
        """Add a computed batch to the totals.

        `values` are the fetched `Model.side_effects`, and optionally "losses".
        """
        result, keys = self.result, self._provider.data_keys
        self._context.note_progress()
        self._watch.note_progress()
        self._note_reports(values["reports"], batch["seq_tag"])
        for dump, fetched in zip(self.emitted.dumps, values["dumps"], strict=True):
            dataset = self._provider.dataset
            self._dump_files.add(dump, fetched, batch["seq_tag"], dataset_name=dataset.name, epoch=dataset.epoch)
        self._kept_states.clear()
        self._kept_states.update(zip([before for before, _ in self.emitted.batch_states], values["kept"], strict=False))
        result.scores.add(values.get("losses", {}))
        # The frames that count are those of "data", or else of the first key with a time axis.
        timed = [key for key in ("data", *keys) if f"{key}_seq_lens" in batch]
        lengths = batch[f"{timed[0]}_seq_lens"] if timed else np.ones(len(batch["seq_tag"]), int)
        result.steps += 1
        result.own_frames = result.frames = result.frames + int(lengths.sum())
        result.padded_frames += int(lengths.max()) * len(lengths)
        loss = result.scores.main()
        self._progress.update(self._provider.position_frac(), result.frames, loss)
        if self._settings.log_batch_size or self._settings.log_verbosity >= 5:
            shapes = ", ".join(f"{key} {list(batch[key].shape)}" for key in keys)
            mean_loss = "" if loss is None else f", mean loss {loss:.4f}"
            log.info(f"{self.title}, step {result.steps}: {shapes}{mean_loss}")

    def _note_reports(self, marks: list[np.ndarray], all_tags: list[str]) -> None:
        """Note the sequences that layers have reported, or raise for a fatal report. Each of `marks` is [B] bool."""
        for report, marked in zip(self.emitted.reports, marks, strict=True):
            if marked.any():
                # A batch of joined frames has one row for many tags.
                tags = [all_tags[row] for row in np.flatnonzero(marked)] if len(all_tags) == len(marked) else all_tags
                if report.fatal:
                    place = f'dataset "{self._provider.dataset.name}", sequence {quote_tags(tags)}'
                    raise NetworkError(f'layer "{report.layer}", {place}: {report.problem}.', layer=report.layer)
                self.result.reported.setdefault(f'layer "{report.layer}": {report.problem}', []).extend(tags)

    def skip_batch(self) -> None:
        """Count a batch as progress without computing it, because an earlier run has stored its result."""
        self._context.note_progress()
        self._watch.note_progress()
        self.result.is_resumed = True

    def position(self) -> dict[str, Any]:
        """Return the provider's state after the last batch that was taken."""
        return self._provider.state_dict()

    def step_of_batch(self) -> int:
        """Return the step number to feed outside training. Each batch has its own, the same on whichever rank."""
        return self._global_step + self._provider.num_batches_taken - 1

    def _conclude(self) -> None:
        """Merge the results of all ranks, write the dumps, and warn of reported sequences."""
        self.result, *others = self._context.gather(self.result)
        for other in others:
            self.result.add_rank(other)
        if self.result.is_cut_short:
            return
        self._dump_files.end_pass()
        if not (self.result.steps or self.result.is_resumed):
            raise no_sequences_error(self._provider.dataset.name, self.title)
        for problem, tags in self.result.reported.items():
            sequences = "sequence" if len(tags) == 1 else "sequences"
            log.warning(f"{self.title}, {problem}: {len(tags)} {sequences}, {quote_tags(tags)}")
        if self._settings.tf_log_memory_usage:
            peak = peak_memory(on_gpu=False) / 2**20
            log.info(f"{self.title}: peak host memory {peak:,.0f} MiB")

    def _describe_step(self) -> str:
        step = f"{self.title}, step {self.result.steps + 1}"
        return f"{step}, rank {self._context.rank}" if self._context.num_ranks > 1 else step


@dataclass
class RecentSteps:
    """The losses and gradient norms since the last metric record. Checkpoints store them, so resuming changes none."""

    scores: Scores = field(default_factory=lambda: Scores(with_exp=False))
    norms: list[float] = field(default_factory=list)
    step: int = 0

    def clear(self) -> None:
        self.scores.totals.clear()
        self.norms.clear()


@dataclass
class PassResult:
    """The totals of a pass: scores, counts, times and, in training, the learning rate and the gradient norm."""

    scores: Scores
    steps: int = 0
    seqs: int = 0
    frames: int = 0
    own_frames: int = 0
    """The frames of this rank. After the pass, `frames` includes those of the other ranks."""
    padded_frames: int = 0
    seconds: float = 0.0
    seconds_waiting: float = 0.0
    reported: dict[str, list[str]] = field(default_factory=dict)
    """The tags of the sequences that layers have reported, by problem."""
    skipped_steps: int = 0
    is_cut_short: bool = False
    is_resumed: bool = False
    done: float = 0.0
    """The fraction of the data that has been taken."""
    rate: float = 0.0
    """The learning rate of the last step."""
    norm_sum: float = 0.0
    norm_count: int = 0
    recent: RecentSteps = field(default_factory=RecentSteps)

    @property
    def gradient_norm(self) -> float:
        return self.norm_sum / (self.norm_count or 1)

    def as_state(self) -> dict[str, Any]:
        """Return what a resumed pass needs, as JSON values.

        Times are left out, so that equal runs write equal files.
        """
        names = ("steps", "seqs", "reported", "skipped_steps", "done", "rate", "norm_sum", "norm_count")
        recent = vars(self.recent) | {"scores": self.recent.scores.as_state()}
        return {name: getattr(self, name) for name in names} | {"totals": self.scores.as_state(), "recent": recent}

    def add_state(self, state: Mapping[str, Any]) -> None:
        """Add the totals that `as_state` returned for one rank before a restart."""
        self.scores.add_state(state["totals"])
        self.done, self.rate = max(self.done, state.get("done", 0.0)), state.get("rate", 0.0)
        self.seqs += state.get("seqs", 0)
        self.norm_sum += state.get("norm_sum", 0.0)
        self.norm_count += state.get("norm_count", 0)
        if (recent := state.get("recent")) and recent["norms"]:
            self.recent = RecentSteps(norms=list(recent["norms"]), step=recent["step"])
            self.recent.scores.add_state(recent["scores"])
        self.steps, self.skipped_steps = state["steps"], state["skipped_steps"]
        for problem, tags in state["reported"].items():
            self.reported.setdefault(problem, []).extend(tags)

    def add_rank(self, other: "PassResult") -> None:
        """Merge the result of another rank: add the counts, and take the maximum of the times and the steps."""
        self.scores.totals.update(other.scores.totals)
        for name in ("frames", "padded_frames", "seqs"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for name in ("steps", "seconds", "seconds_waiting", "skipped_steps", "is_cut_short"):
            setattr(self, name, max(getattr(self, name), getattr(other, name)))
        for problem, tags in other.reported.items():
            self.reported.setdefault(problem, []).extend(tags)

    def figures(self) -> dict[str, float]:
        return {"steps": self.steps, "frames": self.frames, "seconds": self.seconds}

    def summary(self, dataset: str) -> str:
        """Return the scores and the speed as one line for the log."""
        seconds = self.seconds or 1
        padding = 1 - self.frames / self.padded_frames if self.padded_frames else 0
        scores = [f"{name} {value:.4f}" for name, value in self.scores.named(dataset).items()]
        figures = [
            f"{self.steps} {'step' if self.steps == 1 else 'steps'} in {self.seconds:.1f} s",
            f"{self.seqs:,} {'sequence' if self.seqs == 1 else 'sequences'}",
            f"{self.frames / seconds:,.0f} frames/s",
            f"padding {padding:.1%}",
            f"waiting for data {self.seconds_waiting / seconds:.1%}",
        ]
        if self.skipped_steps:
            figures.append(f"{self.skipped_steps} skipped as not finite")
        return " | ".join(", ".join(part) for part in (scores, figures) if part)
