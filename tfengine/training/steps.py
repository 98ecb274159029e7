"""The steps of a training epoch: on one rank, with averaged parameters, or with summed gradients."""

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
from tfengine.errors import NetworkError, Stopped
from tfengine.runtime.loss_totals import loss_fetches
from tfengine.runtime.model import Batch, Model, quote_tags
from tfengine.runtime.passes import Pass
from tfengine.tensor.tensor import Raw
from tfengine.training.metrics_reporter import MetricsReporter
from tfengine.training.nonfinite import NonfiniteLocator
from tfengine.training.pauses import WHOLE_EPOCH, PauseSchedule, Votes
from tfengine.training.update.exchange import GradientSum, VoteSum, average_variables
from tfengine.training.update.gradients import loss_gradients
from tfengine.training.update.optimizers import Optimizer
from tfengine.training.update.updater import Updater

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EpochContext:
    """What the steps of an epoch need to know of the training around them."""

    number: int
    rate: Callable[[int, float], float]
    """That of an update, by its number and by the share of the epoch that lies before it."""
    pauses: PauseSchedule
    save: Callable[[Pass], None]
    metrics: MetricsReporter


class Stepper(ABC):
    updater: Updater

    def __init__(self, model: Model, settings: UpdateSettings) -> None:
        self.model, self._context, self._settings = model, model.context, settings
        self._in_network = self._context.collectives()
        """The sums by which ranks share batch statistics, in the forward and the backward pass."""
        shares_statistics = self._context.num_ranks > 1 and self._context.options.sync_batch_norm
        sum_over_ranks = self._in_network.sum_with_gradient if shares_statistics else None
        self.emitted = model.emit(training=True, sum_over_ranks=sum_over_ranks)
        self._fetches = {"losses": loss_fetches(self.emitted), **model.side_effects(self.emitted)}

    def run_epoch(self, data_pass: Pass, epoch: EpochContext) -> None:
        """Each round ends with a synchronisation, at which the ranks also vote on how to go on."""
        context = self._context
        own = _own_votes(data_pass, epoch, self.model.global_step)._replace(save=False)
        votes = Votes(*context.sum(np.array(own, np.int32)))
        while votes.has_more and not votes.stop:
            votes = self._run_round(data_pass, epoch, votes)
            if votes.save and not votes.stop:
                epoch.save(data_pass)
        if votes.stop:
            epoch.save(data_pass)
            raise Stopped(f"stopped in epoch {epoch.number}, after step {data_pass.result.steps}")
        self._finish_epoch()

    @abstractmethod
    def _run_round(self, data_pass: Pass, epoch: EpochContext, before: Votes) -> Votes: ...

    @abstractmethod
    def _finish_epoch(self) -> None: ...

    def _all_losses(self) -> Raw:
        values = [sums.value for sums in self.emitted.losses.values() if sums.value is not None]
        return tf.add_n([tf.cast(value, tf.float32) for value in values])

    @functools.cached_property
    def _nonfinite_locator(self) -> NonfiniteLocator:
        return NonfiniteLocator(self.model)

    def _locate_nonfinite(self, batch: Batch | None) -> tuple[str, str] | None:
        """The layer at cause in the step just made, and what to say of it."""
        if batch and (cause := self._nonfinite_locator.locate(batch, self.model.global_step - 1)):
            return cause[0], f"{cause[1]} is not finite, on {quote_tags(batch['seq_tag'], 20)}"
        return None

    def _record(
        self,
        data_pass: Pass,
        epoch: EpochContext,
        batch: Batch | None,
        values: Mapping[str, Any],
        causes: list[Any] | None,
    ) -> None:
        """`causes` are what each rank has found, if the step was not finite."""
        if batch:
            data_pass.record(batch, values if causes is None else {**values, "losses": {}, "kept": []})
        if causes is None:
            if self.updater.last_step is None:
                return
            data_pass.result.rate, norm = self.updater.last_step
            data_pass.result.norm_sum += norm
            data_pass.result.norm_count += 1
            epoch.metrics.note_step(data_pass.result, values.get("losses", {}), norm, self.model.global_step)
            return
        layer, problem = next(filter(None, causes), ("", "the norm of the gradients is not finite"))
        place = f"{data_pass.title}, step {data_pass.result.steps}"
        message = f'layer "{layer}", {place}: {problem}.' if layer else f"{place}: {problem}."
        if data_pass.result.skipped_steps >= (most := self._settings.max_nonfinite_steps):
            remedy = f"raise max_nonfinite_steps from {most}" if most else "skip such steps with max_nonfinite_steps"
            raise NetworkError(
                f"{message}\n  No parameter has changed. Check the data, lower the learning rate, or {remedy}.",
                layer=layer,
            )
        data_pass.result.skipped_steps += 1
        log.warning(
            f"{message} The step is skipped ({data_pass.result.skipped_steps} of at most {most} in this epoch)."
        )


@final
class LocalStepper(Stepper):
    """Each rank updates its own parameters. If there are several, they run freely until they average them."""

    def __init__(self, model: Model, optimizer: Optimizer, settings: UpdateSettings) -> None:
        super().__init__(model, settings)
        with model.graph.as_default():
            gradients = loss_gradients(model, self.emitted.objective)
            self.updater = Updater(model, gradients, self._all_losses(), optimizer, settings)
            if self._context.num_ranks > 1:
                collectives = self._context.collectives()
                self._vote_sum = VoteSum(collectives, len(Votes._fields))
                names, moving = (
                    [*self.updater.variable_names, *self.emitted.assignments],
                    self.updater.average.variables,
                )
                self._average = tf.group(
                    average_variables(model, collectives, names),
                    average_variables(model, collectives, moving.handles, moving),
                )

    def _run_round(self, data_pass: Pass, epoch: EpochContext, before: Votes) -> Votes:
        is_alone = self._context.num_ranks == 1
        for batch in data_pass:
            rate = epoch.rate(self.updater.updates + 1, data_pass.result.done)
            values, is_finite = self.updater.step(self._fetches, batch, epoch=epoch.number, rate=rate)
            self._record(data_pass, epoch, batch, values, None if is_finite else [self._locate_nonfinite(batch)])
            if is_alone or self._context.should_sync_now(epoch_step_idx=data_pass.result.steps - 1):
                break
        own = _own_votes(data_pass, epoch, self.model.global_step)
        if is_alone:
            return own
        with self._context.waiting():
            return Votes(*self.model.session.run([self._vote_sum.totals, self._average], {self._vote_sum.own: own})[0])

    def _finish_epoch(self) -> None:
        self.model.global_step = max(self._context.gather(self.model.global_step))


@final
class SynchronousStepper(Stepper):
    """All ranks apply the sum of their gradients, which makes their batches one large batch."""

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
        # Counting frames is a call of its own, which must not reach a collective.
        needs_own_ops = self.emitted.normalizers and self._in_network.last
        counted = model.emit(training=True) if needs_own_ops else self.emitted
        self._counts = [counted.losses[layer].count for layer in self.emitted.normalizers]

    def _run_round(self, data_pass: Pass, epoch: EpochContext, before: Votes) -> Votes:
        model, batch = self.model, data_pass.take() if data_pass.has_more() else None
        values = self._store_gradients(batch, self._shared_normalizers(batch))
        feed = {self._vote_sum.own: _own_votes(data_pass, epoch, model.global_step + 1)}
        # The ranks stand at different places in the data, but need the same rate.
        rate = epoch.rate(self.updater.updates + 1, int(before.done) / (WHOLE_EPOCH * self._context.num_ranks))
        with self._context.waiting():
            totals, is_finite = self.updater.step(
                self._vote_sum.totals, None, epoch=epoch.number, rate=rate, extra_feed=feed
            )
        self._record(
            data_pass, epoch, batch, values, None if is_finite else self._context.gather(self._locate_nonfinite(batch))
        )
        return Votes(*totals)

    def _store_gradients(self, batch: Batch | None, normalizers: Mapping[Raw, float]) -> Mapping[str, Any]:
        """Returns the values of the step. A rank without a batch adds zeros to every sum."""
        model, shared = self.model, self._in_network
        with self._context.waiting() if shared.last else nullcontext():
            if batch:
                fetches = [self._fetches, self._sum.store, shared.last]
                return model.run(fetches, batch, model.global_step, normalizers)[0]
            model.session.run([self._sum.clear, shared.last, self._shared_assignments], shared.zero_inputs())
        return {}

    @functools.cached_property
    def _shared_assignments(self) -> list[Raw]:
        """The running statistics that need nothing but the sums over the ranks, and so move on an idle rank too."""
        return [op for op in self._fetches["assignments"] if self._in_network.determines(op)]

    def _shared_normalizers(self, batch: Batch | None) -> dict[Any, float]:
        """A normalised loss is divided by the frames of all ranks, which they have to agree on first."""
        tensors = self.emitted.normalizers
        if not tensors:
            return {}
        own = self.model.run(self._counts, batch, self.model.global_step) if batch else [0] * len(tensors)
        totals = np.maximum(self._context.sum(np.array(own, np.float64)), 1) / self._divisor
        return dict(zip(tensors.values(), totals, strict=True))

    def _finish_epoch(self) -> None:
        if self.emitted.assignments:
            with self._context.waiting():
                self.model.session.run(self._average_statistics)


def _own_votes(data_pass: Pass, epoch: EpochContext, step: int) -> Votes:
    has_more = data_pass.has_more()
    return epoch.pauses.votes(step, has_more=has_more, done=data_pass.result.done)


def make_stepper(model: Model, optimizer: Optimizer, settings: UpdateSettings) -> Stepper:
    shares_gradients = model.context.num_ranks > 1 and model.context.options.reduce_type == "grad"
    return (SynchronousStepper if shares_gradients else LocalStepper)(model, optimizer, settings)
