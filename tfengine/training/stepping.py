"""The steps of a training epoch: on one rank, with averaged parameters, or with summed gradients."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, final

import numpy as np

from tfengine.config.settings import UpdateSettings
from tfengine.errors import NetworkError
from tfengine.training.exchange import DataFlag, GradientSum, average_variables
from tfengine.training.gradients import loss_gradients
from tfengine.training.model import Batch, Model, name_some
from tfengine.training.optimizers import Optimizer
from tfengine.training.passes import Pass
from tfengine.training.scores import loss_fetches
from tfengine.training.updater import Updater


class Stepper(ABC):
    updater: Updater

    def __init__(self, model: Model, settings: UpdateSettings) -> None:
        self._model, self._context, self._settings = model, model.context, settings
        self.emitted = model.emit(training=True)
        self._fetches = {"losses": loss_fetches(self.emitted), **model.side_effects(self.emitted)}

    def run_epoch(self, run: Pass, *, epoch: int, rate: float) -> None:
        """Each round ends with a synchronisation, at which the ranks also learn how many of them have data left."""
        context = self._context
        needed = 1 if context.options.dataset_distribution == "shard" else context.num_ranks
        with_data = context.count(run.has_more())
        while with_data >= needed:
            with_data = self._run_round(run, epoch, rate)
        self._finish_epoch()

    @abstractmethod
    def _run_round(self, run: Pass, epoch: int, rate: float) -> int: ...

    @abstractmethod
    def _finish_epoch(self) -> None: ...

    def _record(self, run: Pass, batch: Batch, values: Mapping[str, Any]) -> None:
        run.record(batch, values)
        for layer, sums in values["losses"].items():
            if self._settings.stop_on_nonfinite_train_score and not math.isfinite(sums.get("value", 0)):
                raise NetworkError(
                    f'layer "{layer}": the loss is {sums["value"]} in {run.title}, step {run.result.steps}, '
                    f"on {name_some(batch['seq_tag'])}. This epoch is not saved. "
                    "Lower the learning rate, or clip the gradients.",
                    layer=layer,
                )


@final
class OwnUpdates(Stepper):
    """Each rank updates its own parameters. If there are several, they run freely until they average them."""

    def __init__(self, model: Model, optimizer: Optimizer, settings: UpdateSettings) -> None:
        super().__init__(model, settings)
        with model.graph.as_default():
            gradients = loss_gradients(model, self.emitted.objective)
            self.updater = Updater(model, gradients, optimizer, settings)
            if self._context.num_ranks > 1:
                self._flag = DataFlag(model)
                self._average = average_variables(model, [*self.updater.variable_names, *self.emitted.assignments])

    def _run_round(self, run: Pass, epoch: int, rate: float) -> int:
        is_alone = self._context.num_ranks == 1
        for batch in run:
            self._record(run, batch, self.updater.step(self._fetches, batch, epoch=epoch, rate=rate))
            if not is_alone and self._context.should_sync_now(epoch_step_idx=run.result.steps - 1):
                break
        if is_alone:
            return 0
        feed = {self._flag.has_more: run.has_more()}
        with self._context.waiting():
            return self._model.session.run([self._flag.count, self._average], feed)[0]

    def _finish_epoch(self) -> None:
        self._model.global_step = max(self._context.gather(self._model.global_step))


@final
class SharedUpdates(Stepper):
    """All ranks apply the sum of their gradients, which makes their batches one large batch."""

    def __init__(self, model: Model, optimizer: Optimizer, settings: UpdateSettings) -> None:
        super().__init__(model, settings)
        self._divisor = self._context.num_ranks if self._context.options.avg_grad else 1
        with model.graph.as_default():
            self._sum = GradientSum(model, loss_gradients(model, self.emitted.objective), divisor=self._divisor)
            self._flag = DataFlag(model)
            self.updater = Updater(model, self._sum.gradients, optimizer, settings, self._sum.squared_norms)
            self._average_statistics = average_variables(model, self.emitted.assignments)

    def _run_round(self, run: Pass, epoch: int, rate: float) -> int:
        model, batch = self._model, run.take() if run.has_more() else None
        normalizers = self._shared_normalizers(batch)
        if batch:
            values, _ = model.run([self._fetches, self._sum.store], batch, model.global_step, normalizers)
            self._record(run, batch, values)
        else:
            model.session.run(self._sum.clear)
        feed = {self._flag.has_more: run.has_more()}
        with self._context.waiting():
            return self.updater.step(self._flag.count, None, epoch=epoch, rate=rate, extra_feed=feed)

    def _shared_normalizers(self, batch: Batch | None) -> dict[Any, float]:
        """A normalised loss is divided by the frames of all ranks, which they have to agree on first."""
        tensors = self.emitted.normalizers
        if not tensors:
            return {}
        counts = [self.emitted.losses[layer].count for layer in tensors]
        own = self._model.run(counts, batch, self._model.global_step) if batch else [0] * len(counts)
        totals = np.maximum(self._context.sum(np.array(own, np.float64)), 1) / self._divisor
        return dict(zip(tensors.values(), totals, strict=True))

    def _finish_epoch(self) -> None:
        if self.emitted.assignments:
            with self._context.waiting():
                self._model.session.run(self._average_statistics)


def make_stepper(model: Model, optimizer: Optimizer, settings: UpdateSettings) -> Stepper:
    shares_gradients = model.context.num_ranks > 1 and model.context.options.reduce_type == "grad"
    return (SharedUpdates if shares_gradients else OwnUpdates)(model, optimizer, settings)
