"""Run the steps of a training epoch: on one rank, with averaged parameters, or with summed gradients."""

import functools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from tfengine.backend import tf
from tfengine.config.keys.settings import UpdateSettings
from tfengine.errors import ConfigError, NetworkError, Stopped
from tfengine.runtime.loss_totals import loss_fetches
from tfengine.runtime.model import BatchArrays, Model, quote_tags
from tfengine.runtime.passes import Pass
from tfengine.tensor.tensor import Raw
from tfengine.training.metrics_reporter import MetricsReporter
from tfengine.training.nonfinite import NonfiniteLocator
from tfengine.training.pauses import WHOLE_EPOCH, PauseSchedule, Votes
from tfengine.training.update.exchange import GradientSum, VoteSum, average_variables
from tfengine.training.update.gradients import loss_gradients, with_norm_maximization
from tfengine.training.update.optimizers import Optimizer
from tfengine.training.update.updater import Updater

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EpochContext:
    """What the steps of an epoch need from the trainer."""

    number: int
    rate: Callable[[int, float], float]
    """Returns the learning rate, given the number of the update and the fraction of the epoch that is done."""
    pauses: PauseSchedule
    save: Callable[[Pass], None]
    """Saves a checkpoint at the current position of the pass."""
    metrics: MetricsReporter
    deals_batches: bool
    """Whether the ranks take the batches of one order in turn."""


def make_stepper(model: Model, optimizer: Optimizer, settings: UpdateSettings) -> "Stepper":
    """Build the training ops for the job's number of ranks and its `reduce_type`."""
    if model.context.num_ranks > 1 and model.context.options.reduce_type == "grad":
        if model.settings.maximize_grad_norm:
            raise ConfigError('key "maximize_grad_norm": needs one rank, or ranks with the "reduce_type" "param".')
        return SynchronousStepper(model, optimizer, settings)
    return LocalStepper(model, optimizer, settings)


class Stepper(ABC):
    """Takes batches from a pass and hands them to the updater. A subclass says how the ranks synchronise."""

    updater: Updater

    def __init__(self, model: Model, settings: UpdateSettings) -> None:
        self.model, self._context, self._settings = model, model.context, settings
        self._statistics_sums = self._context.collectives()
        """The all-reduces by which ranks share batch norm statistics, in the forward and the backward pass."""
        shares_statistics = self._context.num_ranks > 1 and self._context.options.sync_batch_norm
        sum_over_ranks = self._statistics_sums.sum_with_gradient if shares_statistics else None
        self.emitted = model.emit(training=True, sum_over_ranks=sum_over_ranks)
        self._fetches = {"losses": loss_fetches(self.emitted), **model.side_effects(self.emitted)}

    def run_epoch(self, data_pass: Pass, epoch: EpochContext) -> None:
        """Train on all batches of the pass. Raises `Stopped`, after saving, if a signal asks for that.

        The epoch is a series of rounds, each of one step or more. After each round the ranks synchronise, and vote on
        whether to continue, save or stop.
        """
        context = self._context
        own = self._own_votes(data_pass, epoch, self.model.global_step)._replace(save=False)
        votes = Votes(*context.sum(np.array(own, np.int32)))
        while votes.has_more and not votes.stop:
            votes = self._run_round(data_pass, epoch, votes)
            if votes.save and not votes.stop:
                epoch.save(data_pass)
        if votes.stop:
            epoch.save(data_pass)
            raise Stopped(f"stopped in epoch {epoch.number}, after step {data_pass.result.steps}")
        self._finish_epoch()

    def _own_votes(self, data_pass: Pass, epoch: EpochContext, step: int) -> Votes:
        """Return this rank's votes. `has_more` comes first, because it brings `result.done` up to date."""
        has_more, context = data_pass.has_more(), self._context
        done = data_pass.result.done
        if epoch.deals_batches and not data_pass.is_resharded:  # the last rank stands where one process would
            done = done * context.num_ranks if context.rank == context.num_ranks - 1 else 0.0
        return epoch.pauses.votes(step, has_more=has_more, done=done)

    @abstractmethod
    def _run_round(self, data_pass: Pass, epoch: EpochContext, before: Votes) -> Votes:
        """Train until the next synchronisation, and return the summed votes. `before` are those of the last round."""

    @abstractmethod
    def _finish_epoch(self) -> None:
        """Make the ranks agree on what they have kept separately during the epoch."""

    def _record(
        self, data_pass: Pass, epoch: EpochContext, batch: BatchArrays | None, values: Mapping[str, Any]
    ) -> None:
        """Add the losses and the gradient norm of a finite step to the totals and the metrics."""
        if batch:
            data_pass.record(batch, values)
        if self.updater.last_step is None:  # the step only lowered the loss scale
            return
        result = data_pass.result
        result.rate, norm = self.updater.last_step
        result.norm_sum += norm
        result.norm_count += 1
        diagnostics = self.updater.diagnostics
        epoch.metrics.note_step(result, values.get("losses", {}), norm, self.model.global_step, diagnostics.norms)
        if diagnostics.trace:
            epoch.metrics.note_trace(diagnostics.trace)

    def _skip_nonfinite(
        self,
        data_pass: Pass,
        batch: BatchArrays | None,
        values: Mapping[str, Any],
        causes: list[tuple[str, str] | None],
    ) -> None:
        """Count a step that was not finite, or raise after too many. `causes` has each rank's `_locate_nonfinite`."""
        if batch:
            data_pass.record(batch, {**values, "losses": {}, "kept": []})
        result, limit = data_pass.result, self._settings.max_nonfinite_steps
        layer, problem = next(filter(None, causes), ("", "the norm of the gradients is not finite"))
        place = f"{data_pass.title}, step {result.steps}"
        message = f'layer "{layer}", {place}: {problem}.' if layer else f"{place}: {problem}."
        if result.skipped_steps >= limit:
            remedy = f"raise max_nonfinite_steps from {limit}" if limit else "skip such steps with max_nonfinite_steps"
            raise NetworkError(
                f"{message}\n  No parameter has changed. Check the data, lower the learning rate, or {remedy}.",
                layer=layer,
            )
        result.skipped_steps += 1
        log.warning(f"{message} The step is skipped ({result.skipped_steps} of at most {limit} in this epoch).")

    def _locate_nonfinite(self, batch: BatchArrays | None) -> tuple[str, str] | None:
        """Return the layer in which the last step stopped being finite, and a description. None if none is found."""
        if batch and (cause := self._nonfinite_locator.locate(batch, self.model.global_step - 1)):
            return cause[0], f"{cause[1]} is not finite, on {quote_tags(batch['seq_tag'], 20)}"
        return None

    @functools.cached_property
    def _nonfinite_locator(self) -> NonfiniteLocator:
        return NonfiniteLocator(self.model)

    def _all_losses(self) -> Raw:
        """Return the sum of all loss values, a float32 scalar that is finite only if each of them is."""
        values = [sums.value for sums in self.emitted.losses.values() if sums.value is not None]
        return tf.add_n([tf.cast(value, tf.float32) for value in values])


@final
class LocalStepper(Stepper):
    """Each rank updates its own parameters: for one rank, and for the `reduce_type` "param".

    Several ranks train independently, and average their parameters at the end of each round.
    """

    def __init__(self, model: Model, optimizer: Optimizer, settings: UpdateSettings) -> None:
        super().__init__(model, settings)
        with model.graph.as_default():
            gradients = loss_gradients(model, self.emitted.objective)
            if factor := model.settings.maximize_grad_norm:
                includes_l2 = not settings.decouple_constraints
                gradients = with_norm_maximization(model, gradients, factor, includes_l2=includes_l2)
            self.updater = Updater(model, gradients, self._all_losses(), optimizer, settings)
            if self._context.num_ranks > 1:
                collectives = self._context.collectives()
                self._vote_sum = VoteSum(collectives, len(Votes._fields))
                names = [*self.updater.variable_names, *self.emitted.assignments]
                moving = self.updater.average.variables
                self._average = tf.group(
                    average_variables(model, collectives, names),
                    average_variables(model, collectives, moving.handles, moving),
                )

    def _run_round(self, data_pass: Pass, epoch: EpochContext, before: Votes) -> Votes:
        is_alone = self._context.num_ranks == 1
        for batch in data_pass:
            rate = epoch.rate(self.updater.updates + 1, data_pass.result.done)
            values, is_finite = self.updater.step(self._fetches, batch, epoch=epoch.number, rate=rate)
            if is_finite:
                self._record(data_pass, epoch, batch, values)
            else:
                self._skip_nonfinite(data_pass, batch, values, [self._locate_nonfinite(batch)])
            if is_alone or self._context.should_sync_now(epoch_step_idx=data_pass.result.steps - 1):
                break
        own = self._own_votes(data_pass, epoch, self.model.global_step)
        if is_alone:
            return own
        with self._context.in_collective():
            totals, _ = self.model.session.run([self._vote_sum.totals, self._average], {self._vote_sum.own: own})
        return Votes(*totals)

    def _finish_epoch(self) -> None:
        self.model.global_step = max(self._context.gather(self.model.global_step))


@final
class SynchronousStepper(Stepper):
    """All ranks apply the sum of their gradients in every step: the `reduce_type` "grad".

    Their batches act as one large batch. A round is one step, in which a rank that has run out of data adds zeros.
    """

    def __init__(self, model: Model, optimizer: Optimizer, settings: UpdateSettings) -> None:
        super().__init__(model, settings)
        self._divisor = self._context.num_ranks if self._context.options.avg_grad else 1
        with model.graph.as_default():
            gradients = loss_gradients(model, self.emitted.objective)
            collectives = self._context.collectives()
            self._vote_sum = VoteSum(collectives, len(Votes._fields))
            self._sum = total = GradientSum(model, collectives, gradients, self._all_losses(), divisor=self._divisor)
            self.updater = Updater(model, total.gradients, total.loss, optimizer, settings, total.squared_norms)
            self._average_statistics = average_variables(model, self._context.collectives(), self.emitted.assignments)
        # The frames are counted in a separate session call, which must not run an all-reduce.
        needs_own_ops = self.emitted.normalizers and self._statistics_sums.last
        counted = model.emit(training=True) if needs_own_ops else self.emitted
        self._counts = [counted.losses[layer].count for layer in self.emitted.normalizers]

    def _run_round(self, data_pass: Pass, epoch: EpochContext, before: Votes) -> Votes:
        batch = data_pass.take() if data_pass.has_more() else None
        values = self._store_gradients(batch, self._shared_normalizers(batch))
        feed = {self._vote_sum.own: self._own_votes(data_pass, epoch, self.model.global_step + 1)}
        # The ranks are at different positions in the data, but need the same rate. So take the mean of their votes.
        rate = epoch.rate(self.updater.updates + 1, int(before.done) / (WHOLE_EPOCH * self._context.num_ranks))
        with self._context.in_collective():
            totals, is_finite = self.updater.step(
                self._vote_sum.totals, None, epoch=epoch.number, rate=rate, extra_feed=feed
            )
        if is_finite:
            self._record(data_pass, epoch, batch, values)
        else:
            self._skip_nonfinite(data_pass, batch, values, self._context.gather(self._locate_nonfinite(batch)))
        return Votes(*totals)

    def _shared_normalizers(self, batch: BatchArrays | None) -> dict[Any, float]:
        """Return the feed that divides each normalised loss by the number of frames on all ranks together."""
        tensors = self.emitted.normalizers
        if not tensors:
            return {}
        own = self.model.run(self._counts, batch, self.model.global_step) if batch else [0] * len(tensors)
        totals = np.maximum(self._context.sum(np.array(own, np.float64)), 1) / self._divisor
        return dict(zip(tensors.values(), totals, strict=True))

    def _store_gradients(self, batch: BatchArrays | None, normalizers: Mapping[Raw, float]) -> Mapping[str, Any]:
        """Compute this rank's gradients into the all-reduce buffers, and return the step's fetched values.

        A rank without a batch stores zeros.
        """
        model, shared = self.model, self._statistics_sums
        with self._context.in_collective() if shared.last else nullcontext():
            if batch:
                fetches = [self._fetches, self._sum.store, shared.last]
                return model.run(fetches, batch, model.global_step, normalizers)[0]
            model.session.run([self._sum.clear, shared.last, self._shared_assignments], shared.zero_inputs())
        return {}

    @functools.cached_property
    def _shared_assignments(self) -> list[Raw]:
        """The updates of running statistics that depend only on all-reduced sums, and so also run on an idle rank."""
        return [op for op in self._fetches["assignments"] if self._statistics_sums.determines(op)]

    def _finish_epoch(self) -> None:
        if self.emitted.assignments:
            with self._context.in_collective():
                self.model.session.run(self._average_statistics)
