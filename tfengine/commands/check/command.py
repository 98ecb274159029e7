"""Run all checks on a config: its keys, the network of each epoch, its datasets and its checkpoints."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace

from tfengine.checkpoints.names import Start
from tfengine.checkpoints.selection.start import inference_start, training_start
from tfengine.commands.check.files import compare_checkpoints, compare_data, describe_datasets
from tfengine.commands.check.keys import check_keys
from tfengine.commands.check.networks import check_network, find_unused_layers, layer_rows
from tfengine.commands.check.report import Problem, Report
from tfengine.commands.check.reporter import ErrorReporter, split_location
from tfengine.commands.check.training import check_training
from tfengine.config.checks.ignored_keys import ignored_keys
from tfengine.config.checks.output_paths import refuse_overwriting_inputs
from tfengine.config.checks.unused_keys import unused_keys
from tfengine.config.keys.extern_data import declared_extern_data
from tfengine.config.keys.settings import Settings, known_keys
from tfengine.config.stages import Stage, Stages
from tfengine.data.corpora.raw_inputs import raw_keys
from tfengine.errors import CheckpointError, ConfigError, OptionError, UserError, nearest
from tfengine.limits import apply_limits
from tfengine.network.plan.planning import NetworkPlan
from tfengine.runner.opening import OpenConfig, open_config
from tfengine.runtime.job import Job
from tfengine.runtime.network_setup import may_preload, open_training_set
from tfengine.tensor import TensorDict
from tfengine.training.score_keys import unknown_measures
from tfengine.training.update.optimizers import choose_optimizer


def check_config(path: str, overrides: Mapping[str, str]) -> Report:
    """Return a report with all errors in a config, and with the layers of its network."""
    report = Report(path)
    with ExitStack() as stack:
        try:
            opened = stack.enter_context(open_config(path, overrides, use_limits=False))
        except ConfigError as error:
            message, line = split_location(path, str(error))
            report.add_error(Problem(message=message, line=line))
            return report
        config = opened.config
        assert config.source
        reporter = ErrorReporter(report, config.source, config.overrides)
        with reporter.catch("limits"):
            stack.enter_context(apply_limits(config.checked("limits", Mapping[str, float]) or {}))
        _run_checks(opened, reporter)
    return report


def _run_checks(opened: OpenConfig, reporter: ErrorReporter) -> None:
    """Check the keys, the datasets, the networks and the start of training, and list the unused keys."""
    config, report = opened.config, reporter.report
    settings = check_keys(config, reporter)
    is_training = settings.run.task == "train"
    for error in ignored_keys(config, settings, None):
        reporter.add(error)
    with reporter.catch():
        refuse_overwriting_inputs(config, settings.run.task)
    if is_training and not settings.data.train and config.typed_dict.keys() & {"task", "num_epochs"}:
        reporter.add(config.error("train", 'is not set. Give a dataset, or set "task" to what the config is for.'))
    with opened.job(settings) as job:
        if is_training and may_preload(settings):
            # This loads the vocabularies of preloaded variables. Later checks report its errors.
            with ErrorReporter(Report(config.path), reporter.source).catch():
                open_training_set(replace(job, settings=job.stages.enter(1).settings))
        datasets = describe_datasets(settings, job.datasets, reporter)
        with reporter.catch("network"):
            _check_networks(job, datasets, reporter)
        if is_training and "train" in datasets and not report.errors:
            check_training(job, reporter)
    for key, hint in unused_keys(config).items():
        if not any(error.key == key for error in report.errors):
            message = f'key "{key}" is unused: nothing reads it.{hint}'
            report.unused_keys.append(Problem(message=message, line=reporter.source.line_of_key(key), key=key))


def _check_networks(job: Job, datasets: dict[str, TensorDict], reporter: ErrorReporter) -> None:
    """Plan the network of each epoch, compare it with the checkpoints and datasets, and list the final one's layers."""
    settings, report = job.settings, reporter.report
    extern_data = _extern_data(settings, datasets)
    start = _find_start(settings, reporter)
    all_plans: list[NetworkPlan] = []
    for first, last, stage, is_final in _distinct_networks(job.stages, settings, start):
        prefix = "" if is_final else f"epoch {first}: "
        plans = check_network(stage.settings, extern_data, job.registry, reporter, prefix=prefix)
        all_plans += plans.values()
        _check_stage(stage, settings, reporter, prefix)
        if "training" in plans and first <= start.network_epoch <= last and plans["training"].order:
            compare_checkpoints(plans["training"], stage.settings, start, reporter)

    # From here on, `stage` and `plans` are those of the final network.
    if settings.run.task == "train" and "training" in plans and not report.has_layer_errors:
        for error in unknown_measures(stage.settings, {name for plan in all_plans for name in plan.losses}):
            reporter.add(error)
    report.networks = {mode: layer_rows(plan) for mode, plan in plans.items()}
    if plans and not report.has_layer_errors:
        report.unused_layers = find_unused_layers(stage.settings.network.network or {}, all_plans, reporter)
    if "training" in plans:
        for name, description in datasets.items():
            is_for_inference = name in ("search_data", "forward_data", "measure_data")
            required_keys = () if is_for_inference else plans["training"].data_keys
            compare_data(name, description, plans["training"], required_keys, reporter)


def _check_stage(stage: Stage, settings: Settings, reporter: ErrorReporter, prefix: str) -> None:
    """Check the config keys that a network's entry "#config" sets."""
    keys, known = (stage.settings.network.network or {}).get("#config", {}), known_keys()
    for key in keys:
        if key not in known and (meant := nearest(key, known, cutoff=0.85)):
            message = f'{prefix}"#config" sets "{key}", which the engine does not read. Did you mean "{meant}"?'
            reporter.report.unused_keys.append(Problem(message=message, key=key))
    if keys and stage.settings.update != settings.update:
        try:
            choose_optimizer(stage.settings.update, settings.network.behavior_version)
        except UserError as error:
            reporter.add(error, "network", prefix=f'{prefix}"#config", ')


def _extern_data(settings: Settings, datasets: dict[str, TensorDict]) -> TensorDict:
    """Return the declared `extern_data`, or else the description of the first dataset."""
    try:
        extern_data = declared_extern_data(settings.network) or next(iter(datasets.values()), None)
    except OptionError as error:
        raise ConfigError(f'key "{error.option}": {error.problem}') from None
    if extern_data is None and not settings.data.dataset_names() and (model := settings.checkpoints.pretrained_model):
        return TensorDict({key: raw.tensor for key, raw in raw_keys(model.dataset_without_data()).items()})
    if extern_data is None:
        raise ConfigError('key "extern_data": is not set, and no dataset can be read. The network was not checked.')
    return extern_data


def _find_start(settings: Settings, reporter: ErrorReporter) -> Start:
    """Return the checkpoint that the task would start from, or a fresh start if none can be chosen."""
    try:
        if settings.run.task in ("train", "initialize_model"):
            return training_start(settings.checkpoints)
        return inference_start(settings.checkpoints)
    except CheckpointError as error:
        reporter.report.notes.append(f"no checkpoint was compared: {error}")
    except ConfigError as error:
        reporter.add(error)
    return Start(None, 0)


def _distinct_networks(stages: Stages, settings: Settings, start: Start) -> Iterator[tuple[int, int, Stage, bool]]:
    """Yield each distinct network as its first epoch, its last epoch, its stage, and whether it is the final one."""
    last_epoch = max(start.network_epoch, len(stages.pretrain_networks))
    if settings.stages.get_network:
        last_epoch = max(last_epoch, settings.checkpoints.num_epochs)
    first, stage = 1, stages.enter(1)
    if not stage.settings.network.network:
        raise ConfigError('key "network": is not set. Set it to a dict of layers, or define get_network.')
    for epoch in range(2, last_epoch + 1):
        following = stages.enter(epoch)
        if not following.has_network_of(stage):
            yield first, epoch - 1, stage, False
            first, stage = epoch, following
    yield first, last_epoch, stage, True
