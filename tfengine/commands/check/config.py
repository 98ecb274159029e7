"""The whole check of a config."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace

from tfengine.checkpoints.names import Start
from tfengine.checkpoints.selection.start import inference_start, training_start
from tfengine.commands.check.files import compare_checkpoints, compare_data, described_datasets
from tfengine.commands.check.keys import Notebook, checked_settings
from tfengine.commands.check.networks import checked_plans, rows_of, unused_layers
from tfengine.commands.check.report import Finding, Report
from tfengine.commands.check.training import check_training
from tfengine.config import Config
from tfengine.config.checks.ignored_keys import ignored_keys
from tfengine.config.checks.output_paths import refuse_overwriting_inputs
from tfengine.config.keys.extern_data import declared_extern_data
from tfengine.config.keys.settings import Settings, known_keys
from tfengine.config.source import ConfigSource
from tfengine.config.stages import Stage, Stages
from tfengine.distributed import DistributedContext
from tfengine.errors import CheckpointError, ConfigError, OptionError, UserError, nearest
from tfengine.limits import apply_limits
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.protocol.registry import Registry
from tfengine.runtime.datasets.config_datasets import Datasets
from tfengine.runtime.job import Job
from tfengine.runtime.network_setup import may_preload, open_training_set
from tfengine.runtime.signals import StopRequest
from tfengine.tensor import TensorDict
from tfengine.training.score_keys import unknown_measures
from tfengine.training.update.optimizers import choose_optimizer


def check_config(config: Config, registry: Registry) -> Report:
    notebook = Notebook(Report(config.path), ConfigSource(config.path), config.overrides)
    with ExitStack() as stack:
        with notebook.noting("limits"):
            stack.enter_context(apply_limits(config.checked("limits", Mapping[str, float]) or {}))
        _check(config, registry, notebook)
    return notebook.report


def _check(config: Config, registry: Registry, notebook: Notebook) -> None:
    report = notebook.report
    settings = checked_settings(config, notebook)
    for error in ignored_keys(config, settings, None):
        notebook.note(error)
    with notebook.noting():
        refuse_overwriting_inputs(config, settings.run.task)
    if settings.run.task == "train" and not settings.data.train and config.typed_dict.keys() & {"task", "num_epochs"}:
        notebook.note(config.error("train", 'is not set. Give a dataset, or set "task" to what the config is for.'))
    stages = Stages(config, settings)
    job = Job(settings, stages, registry, DistributedContext(), Datasets(settings), StopRequest())
    if settings.run.task == "train" and may_preload(settings):
        # For the vocabularies of preloaded variables. The steps below report what fails here.
        with Notebook(Report(config.path), notebook.source).noting():
            open_training_set(replace(job, settings=stages.enter(1).settings))
    datasets = described_datasets(settings, job.datasets, notebook)
    with notebook.noting("network"):
        extern_data = _extern_data(settings, datasets)
        start, everything = _start(settings, notebook), list[NetworkPlan]()
        for first, last, stage, is_final in _networks(stages, settings, start):
            prefix = "" if is_final else f"epoch {first}: "
            plans = checked_plans(stage.settings, extern_data, registry, notebook, prefix=prefix)
            everything += plans.values()
            _check_stage(stage, settings, notebook, prefix)
            if "training" in plans and first <= start.network_epoch <= last and plans["training"].order:
                compare_checkpoints(plans["training"], stage.settings, start, notebook)
        if settings.run.task == "train" and "training" in plans and not any(fault.layer for fault in report.faults):
            for error in unknown_measures(stage.settings, {name for plan in everything for name in plan.losses}):
                notebook.note(error)
        report.networks = {mode: rows_of(plan) for mode, plan in plans.items()}
        if plans and not any(fault.layer for fault in report.faults):
            report.unused_layers = unused_layers(stage.settings.network.network or {}, everything, notebook)
        for name, found in datasets.items() if "training" in plans else ():
            is_for_inference = name in ("search_data", "forward_data")
            compare_data(
                name, found, plans["training"], () if is_for_inference else plans["training"].data_keys, notebook
            )
    if settings.run.task == "train" and "train" in datasets and not report.faults:
        check_training(job, notebook)
    for key, hint in notebook.source.unused_keys(config).items():
        if not any(fault.key == key for fault in report.faults):
            message = f'key "{key}" is unused: nothing reads it.{hint}'
            report.unused_keys.append(Finding(message=message, line=notebook.source.line_of_key(key), key=key))


def _check_stage(stage: Stage, settings: Settings, notebook: Notebook, prefix: str) -> None:
    """The keys that "#config" sets."""
    keys, known = (stage.settings.network.network or {}).get("#config", {}), known_keys()
    for key in keys:
        if key not in known and (meant := nearest(key, known, cutoff=0.85)):
            message = f'{prefix}"#config" sets "{key}", which the engine does not read. Did you mean "{meant}"?'
            notebook.report.unused_keys.append(Finding(message=message, key=key))
    if keys and stage.settings.update != settings.update:
        try:
            choose_optimizer(stage.settings.update, settings.network.behavior_version)
        except UserError as error:
            notebook.note(error, "network", prefix=f'{prefix}"#config", ')


def _extern_data(settings: Settings, datasets: dict[str, TensorDict]) -> TensorDict:
    try:
        extern_data = declared_extern_data(settings.network) or next(iter(datasets.values()), None)
    except OptionError as error:
        raise ConfigError(f'key "{error.option}": {error.problem}') from None
    if extern_data is None:
        raise ConfigError('key "extern_data": is not set, and no dataset can be read. The network was not checked.')
    return extern_data


def _start(settings: Settings, notebook: Notebook) -> Start:
    try:
        is_training = settings.run.task in ("train", "initialize_model")
        return (training_start if is_training else inference_start)(settings.checkpoints)
    except CheckpointError as error:
        notebook.report.notes.append(f"no checkpoint was compared: {error}")
    except ConfigError as error:
        notebook.note(error)
    return Start(None, 0)


def _networks(stages: Stages, settings: Settings, start: Start) -> Iterator[tuple[int, int, Stage, bool]]:
    """Each distinct network with its first and last epoch, and whether it is the final one."""
    most = max(start.network_epoch, len(stages.pretrain_networks))
    most = max(most, settings.checkpoints.num_epochs) if settings.stages.get_network else most
    first, stage = 1, stages.enter(1)
    if not stage.settings.network.network:
        raise ConfigError('key "network": is not set. Set it to a dict of layers, or define get_network.')
    for epoch in range(2, most + 1):
        if not (following := stages.enter(epoch)).has_network_of(stage):
            yield first, epoch - 1, stage, False
            first, stage = epoch, following
    yield first, most, stage, True
