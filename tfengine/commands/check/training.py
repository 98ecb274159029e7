"""Rehearse the start of a training, as far as that needs no TensorFlow."""

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from tfengine.checkpoints.learning_rate_file import read_history
from tfengine.checkpoints.names import Start, checkpoint_of
from tfengine.checkpoints.selection.start import training_start
from tfengine.checkpoints.training_state import read_state
from tfengine.checkpoints.weights.formats import open_weights
from tfengine.commands.check.reporter import ErrorReporter
from tfengine.config.keys.settings import Settings
from tfengine.config.stages import Stage
from tfengine.data import Dataset
from tfengine.errors import ConfigError, NetworkError
from tfengine.network.plan.planning import NetworkPlan
from tfengine.runtime.datasets.config_datasets import Datasets
from tfengine.runtime.feeding import make_provider, no_sequences_error, training_limits
from tfengine.runtime.job import Job
from tfengine.runtime.network_setup import make_plan, open_training_set
from tfengine.runtime.setup_changes import SetupChanges, training_setup
from tfengine.runtime.weights.start_values import active_preloads, load_on_init_sources
from tfengine.training.epoch_measures import EpochMeasures
from tfengine.training.learning_rates import choose_rate
from tfengine.training.update.layer_optimizers import own_optimizers


def check_training(job: Job, reporter: ErrorReporter) -> None:
    """Report what would stop a training before its first step. This writes no file."""
    for key, folder in _folders_to_write(job.settings):
        nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            reporter.add(ConfigError(f'key "{key}": {nearest} is not a writable folder. Choose another path.'))
    with reporter.catch("load"):
        start = training_start(job.settings.checkpoints)
        stage = job.stages.enter(start.network_epoch)
        with closing(Datasets(stage.settings)) as datasets, reporter.catch("train"):
            _check_start(replace(job, settings=stage.settings, datasets=datasets), stage, start, reporter)
        with reporter.catch("learning_rate_file"):
            history = read_history(job.settings.checkpoints.rate_file)
            kept = {epoch: record for epoch, record in history.items() if epoch <= start.epoch or not record.scores}
            if not 0 < job.settings.checkpoints.num_epochs <= start.epoch:
                choose_rate(start.epoch + 1, kept, job.stages.enter(start.epoch + 1))


def _folders_to_write(settings: Settings) -> Iterator[tuple[str, Path]]:
    """Yield each folder in which the training would create a file, with the key that names the file."""
    logs = [settings.run.log] if isinstance(settings.run.log, str) else settings.run.log
    files = [("model", settings.checkpoints.model), ("learning_rate_file", settings.checkpoints.learning_rate_file)]
    for key, path in [*files, *(("log", path) for path in logs if path != "stdout")]:
        if path and not os.path.exists(path):
            yield key, Path(path).absolute().parent


def _check_start(job: Job, stage: Stage, start: Start, reporter: ErrorReporter) -> None:
    """Check the trainable parameters, the pretrained weights, the setup of a resumed run, and the first batch."""
    settings, train = job.settings, open_training_set(job)
    datasets = {"train": train, **job.datasets.for_evaluation()}
    plan = make_plan(job, train)
    if not any(variable.trainable for variable in plan.variables.values()):
        reporter.add(NetworkError('the network has no trainable parameter. Check "trainable".'), "network")
    with reporter.catch("network"):
        own_optimizers(plan, settings.update)
    with reporter.catch("best_epoch_measure"):
        EpochMeasures(job, plan)
    with reporter.catch("preload_from_files"):
        for key, source in active_preloads(settings, start).items():
            open_weights(source.filename, f'key "preload_from_files", entry "{key}"')
    with reporter.catch("network"):
        if not start.prefix:
            for source in load_on_init_sources(plan).values():
                open_weights(source.filename, 'option "load_on_init"')
    own = checkpoint_of(
        settings.checkpoints.model, start.network_epoch, start.steps, is_pretraining=stage.is_pretraining
    )
    with reporter.catch("model"):
        if start == own and (state := read_state(str(start.prefix), with_arrays=False)):
            setup = training_setup(settings, job.stages.namespace, datasets)
            SetupChanges.since(start, state, setup).refuse(settings, plan)
    _check_first_batch(train, start.network_epoch, plan, settings)


def _check_first_batch(train: Dataset, epoch: int, plan: NetworkPlan, settings: Settings) -> None:
    provider = make_provider(train, epoch, plan, settings.data, training_limits(settings.data), None)
    if not provider.batches.has_more():
        raise no_sequences_error("train", f"epoch {epoch}")
