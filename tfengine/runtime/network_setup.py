"""Plan the network that the config describes: the first step of every task."""

import logging
import math
from collections.abc import Mapping, Sequence

from tfengine.config.keys.extern_data import declared_extern_data
from tfengine.config.keys.settings import Settings
from tfengine.data import Dataset
from tfengine.data.corpora.detokenizer import end_labels
from tfengine.errors import ConfigError, OptionError
from tfengine.network.plan.planning import NetworkPlan, plan_network
from tfengine.runtime.job import Job
from tfengine.tensor import TensorDict

log = logging.getLogger(__name__)


def make_plan(
    job: Job, dataset: Dataset | None, outputs: Sequence[str] | None = None, *, search: bool = False
) -> NetworkPlan:
    """Plan the network, make the datasets' labels agree with the model's, and log the network's size.

    `dataset` is the one that the task reads; it describes the data if the config does not. `outputs` are the layers to
    compute, by default the outputs and the losses.
    """
    settings, extern_data = job.settings, extern_data_of(job, dataset)
    ends = end_labels(dataset) if dataset else {}
    plan = plan_network(settings.network, extern_data, job.registry, outputs, search=search, end_labels=ends)
    job.datasets.settle_labels(plan, job.context)
    if more := job.datasets.model_end_labels(plan):
        plan = plan_network(settings.network, extern_data, job.registry, outputs, search=search, end_labels=ends | more)
    num_layers = len(plan.layers)
    count = sum(math.prod(variable.param.shape) for variable in plan.variables.values())
    log.info(f"network: {num_layers} layers, {count:,} parameters")
    for node in plan.nodes.values():
        level = logging.INFO if settings.run.debug_print_layer_output_template else logging.DEBUG
        log.log(level, f"  {node.parsed.class_name} {node.output}")
    return plan


def extern_data_of(job: Job, dataset: Dataset | None) -> TensorDict:
    """Return the data keys and shapes that the config declares, or else those of the data."""
    settings = job.settings
    if not settings.network.network:
        raise ConfigError('key "network": is not set. Set it to a dict of layers, or define get_network.')
    try:
        extern_data = declared_extern_data(settings.network) or None
        if extern_data is None and dataset:
            extern_data = job.datasets.describe(dataset)
    except OptionError as error:
        raise ConfigError(f'key "{error.option}": {error.problem}') from None
    if extern_data is None:
        raise ConfigError('key "extern_data": is not set. Describe the data, as in {"data": {"dim": 40}}.')
    return extern_data


def open_training_set(job: Job) -> Dataset:
    """Open the training set, with the vocabularies of any preloaded variables. All ranks must call it.

    Only a plan tells which variables are preloaded, so the dataset may be opened twice.
    """
    settings, datasets = job.settings, job.datasets
    with job.context.rank_0_without_timeout():
        train = datasets.for_training()
    if may_preload(settings) and datasets.has_built_vocabularies:
        plan = plan_network(
            settings.network, extern_data_of(job, train), job.registry, None, end_labels=end_labels(train)
        )
        if datasets.take_preloaded_vocabularies(plan, train, job.context):
            with job.context.rank_0_without_timeout():
                return datasets.for_training()
    return train


def may_preload(settings: Settings) -> bool:
    """Return whether the config has `preload_from_files`, or a sub-network with `load_on_init`."""
    return bool(settings.checkpoints.preload_from_files) or _loads_on_init(settings.network.network)


def _loads_on_init(entry: object) -> bool:
    return isinstance(entry, Mapping) and ("load_on_init" in entry or any(map(_loads_on_init, entry.values())))
