"""Compute a model's losses and errors on datasets: after each training epoch, and as the task "eval"."""

import logging
import os
import pprint
import re
from collections.abc import Mapping
from typing import Any

from tfengine.config.keys.settings import Settings
from tfengine.data import Dataset
from tfengine.errors import ConfigError, NetworkError, Stopped
from tfengine.files import write_atomically
from tfengine.inference.batching import with_batch_size
from tfengine.inference.measuring import Measurer
from tfengine.runtime.changed_layers import check_changed_layers
from tfengine.runtime.feeding import make_provider
from tfengine.runtime.job import Job
from tfengine.runtime.loss_totals import Scores, loss_fetches
from tfengine.runtime.model import Model
from tfengine.runtime.network_setup import make_plan
from tfengine.runtime.passes import Pass
from tfengine.runtime.signals import StopRequest
from tfengine.tables import escape_controls

log = logging.getLogger(__name__)


def evaluate(job: Job) -> dict[str, Any]:
    """Run the task "eval": score a checkpoint on each evaluation dataset, and measure it on `measure_data`."""
    context, measure_data = job.context, job.settings.output.measure_data
    context.from_rank_0(lambda: _check_output_file(job.settings.output.eval_output_file))
    with context.rank_0_without_timeout():
        datasets = job.datasets.for_evaluation()
        measured = job.datasets.for_measuring(measure_data) if measure_data else None
    first = next(iter(datasets.values()), measured)
    if first is None:
        raise ConfigError('there is nothing to evaluate on. Set "dev" or "eval", or pass ++measure_data FILE.')
    job, start = job.at_checkpoint()
    plan = make_plan(job, first)
    if job.settings.checkpoints.pretrained_model:  # RETURNN's configs may rely on its default, as for a kept state
        job = with_batch_size(job, plan)
    settings = job.settings
    if not plan.losses:
        raise NetworkError('there is nothing to evaluate. Give a layer a loss, such as "loss": "ce".')
    measurer = Measurer(job, plan, measured, "measure_data") if measured else None
    with Model(plan, settings.run, context) as model:
        model.start_from(settings, start)
        check_changed_layers(job, model.plan, start)
        evaluator = Evaluator(model, settings)
        scores = {name: evaluator.score(name, dataset, start.network_epoch) for name, dataset in datasets.items()}
    if (path := settings.output.eval_output_file) and context.rank == 0:
        table = {
            name: {
                "score": {f"cost:{layer}": mean for layer, mean in result.means("value").items()},
                "error": {f"error:{layer}": mean for layer, mean in result.means("error").items()},
            }
            for name, result in scores.items()
        }
        write_atomically(path, (pprint.pformat(table) + "\n").encode())
        log.info(f"wrote {path}")
    named = {key: value for name, result in scores.items() for key, value in result.named(name).items()}
    report = {"checkpoint": start.prefix, "epoch": start.epoch, **named}
    if measurer:
        title = f"epoch {start.network_epoch} measures on {_name_of_data(measure_data)}"
        measures = measurer.measure(title, lambda model, given: model.start_from(settings, start, given))
        log.info(escape_controls(f"{title}:\n{measures.report}"))
        report |= {"measure_data": _name_of_data(measure_data), **measures.as_json()}
    return report


def _name_of_data(spec: Any) -> str:
    """Return the name or the file by which `measure_data` gives its dataset."""
    name = spec.get("path") if isinstance(spec, Mapping) else spec
    return name if isinstance(name, str) else "measure_data"


class Evaluator:
    """Holds the ops that compute a model's losses outside training, and runs them over datasets."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self._model, self._settings = model, settings
        self._emitted = model.emit(training=False)
        self._fetches = {"losses": loss_fetches(self._emitted), **model.side_effects(self._emitted)}

    @property
    def changes_parameters(self) -> bool:
        """True if evaluating updates variables, as the batch norm of old configs does with its statistics."""
        return bool(self._emitted.assignments)

    def score(self, name: str, dataset: Dataset, epoch: int, stop: StopRequest | None = None) -> Scores:
        """Return the scores on one dataset, summed over all ranks.

        Raises `Stopped` if a stop is requested meanwhile.
        """
        model, context, settings = self._model, self._model.context, self._settings
        part = context.own_batches
        if self.changes_parameters:  # each batch updates the statistics for the next, so rank 0 takes them all
            part = slice(None) if context.rank == 0 else slice(0)
        with context.rank_0_without_timeout():
            provider = make_provider(dataset, epoch, model.plan, settings.data, {}, part)
            with Pass(f"epoch {epoch} {name}", provider, self._emitted, model) as data_pass:
                for batch in data_pass:
                    data_pass.record(batch, model.run(self._fetches, batch, data_pass.step_of_batch()))
                    if stop and stop.is_requested:
                        data_pass.result.is_cut_short = True
                        break
        if data_pass.result.is_cut_short:
            raise Stopped(f"stopped after epoch {epoch}, which is saved")
        if self.changes_parameters:
            statistics = {name: model.variables.values[name] for name in self._emitted.assignments}
            model.variables.write(model.session, context.from_rank_0(lambda: model.session.run(statistics)))
        log.info(f"{data_pass.title}: {data_pass.result.summary(name)}")
        return data_pass.result.scores


def _check_output_file(path: str | None) -> None:
    """Raise if `path` exists and holds anything but the scores of an earlier evaluation."""
    if path and os.path.isfile(path):
        with open(path, "rb") as file:
            if not re.match(rb"$|\{\s*'.*':\s*\{\s*'(error|score)':", file.read(1000)):
                raise ConfigError(f'key "eval_output_file": {path} exists, and holds no scores. Choose another path.')
