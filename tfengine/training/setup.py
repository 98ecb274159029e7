"""The first step of every task: plan the network that the config describes."""

import logging
import math
from collections.abc import Sequence

from tfengine.config.extern_data import declared_extern_data
from tfengine.data import Dataset
from tfengine.data.corpora.spelling import end_labels
from tfengine.errors import ConfigError, OptionError
from tfengine.network.planning import NetworkPlan, plan_network
from tfengine.training.job import Job

log = logging.getLogger(__name__)


def make_plan(
    job: Job, dataset: Dataset | None, outputs: Sequence[str] | None = None, *, search: bool = False
) -> NetworkPlan:
    """`dataset` is the one that the task reads. It helps to describe the data if the config does not."""
    settings = job.settings
    if not settings.network.network:
        raise ConfigError('key "network": is not set. Set it to a dict of layers, or define get_network.')
    try:
        extern_data = declared_extern_data(settings.network) or (job.datasets.describe(dataset) if dataset else None)
    except OptionError as error:
        raise ConfigError(f'key "{error.option}": {error.problem}') from None
    if extern_data is None:
        raise ConfigError('key "extern_data": is not set. Describe the data, as in {"data": {"dim": 40}}.')
    ends = end_labels(dataset) if dataset else {}
    plan = plan_network(settings.network, extern_data, job.registry, outputs, search=search, end_labels=ends)
    job.datasets.settle_labels(plan, job.context)
    if more := job.datasets.model_end_labels(plan):
        plan = plan_network(settings.network, extern_data, job.registry, outputs, search=search, end_labels=ends | more)
    count = sum(math.prod(variable.param.shape) for variable in plan.variables.values())
    log.info(f"network: {sum(bool(node.stages) for node in plan.nodes.values())} layers, {count:,} parameters")
    for node in plan.nodes.values():
        level = logging.INFO if settings.run.debug_print_layer_output_template else logging.DEBUG
        log.log(level, f"  {node.parsed.label} {node.output}")
    return plan
