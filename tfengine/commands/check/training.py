"""Go through the start of a training as far as that needs no TensorFlow, where its data is at hand."""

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
from tfengine.commands.check.keys import Notebook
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
from tfengine.training.learning_rates import choose_rate


def check_training(job: Job, notebook: Notebook) -> None:
    """Nothing is written."""
    for key, folder in _folders_to_write(job.settings):
        nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            notebook.note(ConfigError(f'key "{key}": {nearest} is no folder that can be written. Choose another path.'))
    with notebook.noting("load"):
        start = training_start(job.settings.checkpoints)
        stage = job.stages.enter(start.network_epoch)
        with closing(Datasets(stage.settings)) as datasets, notebook.noting("train"):
            _check_start(replace(job, settings=stage.settings, datasets=datasets), stage, start, notebook)
        with notebook.noting("learning_rate_file"):
            history = read_history(job.settings.checkpoints.rate_file)
            kept = {epoch: record for epoch, record in history.items() if epoch <= start.epoch or not record.scores}
            if not 0 < job.settings.checkpoints.num_epochs <= start.epoch:
                choose_rate(start.epoch + 1, kept, job.stages.enter(start.epoch + 1))


def _folders_to_write(settings: Settings) -> Iterator[tuple[str, Path]]:
    logs = [settings.run.log] if isinstance(settings.run.log, str) else settings.run.log
    files = [("model", settings.checkpoints.model), ("learning_rate_file", settings.checkpoints.learning_rate_file)]
    for key, path in [*files, *(("log", path) for path in logs if path != "stdout")]:
        if path and not os.path.exists(path):
            yield key, Path(path).absolute().parent


def _check_start(job: Job, stage: Stage, start: Start, notebook: Notebook) -> None:
    settings, train = job.settings, open_training_set(job)
    datasets = {"train": train, **job.datasets.for_evaluation()}
    plan = make_plan(job, train)
    if not any(variable.trainable for variable in plan.variables.values()):
        notebook.note(NetworkError('the network has no trainable parameter. Check "trainable".'), "network")
    with notebook.noting("preload_from_files"):
        for key, source in active_preloads(settings, start).items():
            open_weights(source.filename, f'key "preload_from_files", entry "{key}"')
    with notebook.noting("network"):
        for source in () if start.prefix else load_on_init_sources(plan).values():
            open_weights(source.filename, 'option "load_on_init"')
    own = checkpoint_of(
        settings.checkpoints.model, start.network_epoch, start.steps, is_pretraining=stage.is_pretraining
    )
    with notebook.noting("model"):
        if start == own and (state := read_state(str(start.prefix), with_arrays=False)):
            setup = training_setup(settings, job.stages.namespace, datasets)
            SetupChanges.since(start, state, setup).refuse(settings, plan)
    _check_first_batch(train, start.network_epoch, plan, settings)


def _check_first_batch(train: Dataset, epoch: int, plan: NetworkPlan, settings: Settings) -> None:
    provider = make_provider(train, epoch, plan, settings.data, training_limits(settings.data), None)
    if not provider.batches.has_more():
        raise no_sequences_error("train", f"epoch {epoch}")
