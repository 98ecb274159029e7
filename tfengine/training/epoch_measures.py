"""Take the task's own measures after each epoch, on the datasets whose measures a config key follows."""

import functools
import logging

from tfengine.checkpoints.weights.fine_tuned import as_whole_model
from tfengine.checkpoints.weights.in_memory import WeightsInMemory
from tfengine.config.keys.measures import split_measure
from tfengine.errors import ConfigError, NetworkError
from tfengine.inference.measuring import Measurer
from tfengine.measures.results import MEASURES_OF_TASK
from tfengine.network.plan.planning import NetworkPlan
from tfengine.runtime.job import Job
from tfengine.runtime.model import Model
from tfengine.runtime.signals import StopRequest
from tfengine.tensor.tensor import Arrays

log = logging.getLogger(__name__)


class EpochMeasures:
    """Measures one network of a training. If no key names a score such as "dev_bleu", it opens and plans nothing."""

    def __init__(self, job: Job, plan: NetworkPlan) -> None:
        """Raises a `ConfigError` if a key names a measure that this kind of model does not have."""
        self.by_dataset: dict[str, Measurer] = {}
        settings = job.settings
        for key, names in settings.followed_scores().items():
            for dataset, measure in filter(None, map(split_measure, names)):
                if dataset == "train" or dataset not in settings.data.dataset_names():
                    continue  # `unknown_measures` reports it
                if dataset not in self.by_dataset:
                    with job.context.rank_0_without_timeout():
                        self.by_dataset[dataset] = Measurer(job, plan, job.datasets.for_measuring(dataset), key)
                available = MEASURES_OF_TASK[self.by_dataset[dataset].task]
                if measure not in available:
                    choices = ", ".join(f'"{dataset}_{name}"' for name in available)
                    raise ConfigError(
                        f'key "{key}": this kind of model has no score "{dataset}_{measure}". Use {choices}, or a loss.'
                    )

    def score(self, dataset: str, trained: Model, epoch: int, stop: StopRequest | None) -> dict[str, float]:
        """Return the measures of the current parameters of `trained`, by names such as "dev_accuracy"."""
        title, load = f"epoch {epoch} {dataset} measures", functools.partial(_copy_parameters, trained)
        scores = self.by_dataset[dataset].measure(title, load, stop).named(dataset)
        log.info(f"{title}: " + ", ".join(f"{name} {value:.4f}" for name, value in scores.items()))
        return scores


def _copy_parameters(trained: Model, model: Model, given: Arrays) -> None:
    own = model.plan.variables.keys() - given.keys()
    if untrained := sorted(own - trained.plan.variables.keys()):
        raise NetworkError(
            f'predicting needs the variable "{untrained[0]}", which the training does not have, so epochs cannot be '
            'measured. Follow a loss instead, such as "dev_score".'
        )

    def merged_parameters() -> tuple[Arrays, int]:
        weights = as_whole_model(WeightsInMemory("the training", trained.parameters()))
        return {name: weights.read(name) for name in own} | given, trained.global_step

    model.set_values(merged_parameters)
