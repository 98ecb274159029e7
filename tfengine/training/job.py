"""Job: what every task is given."""

from dataclasses import dataclass

from tfengine.config.settings import Settings
from tfengine.distributed import DistributedContext
from tfengine.network.registry import Registry
from tfengine.training.datasets import Datasets


@dataclass(frozen=True)
class Job:
    settings: Settings
    registry: Registry
    context: DistributedContext
    datasets: Datasets
