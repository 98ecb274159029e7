"""Job: what every task is given."""

from dataclasses import dataclass, replace

from tfengine.checkpoints.names import Start
from tfengine.checkpoints.selection.start import inference_start
from tfengine.config.keys.settings import Settings
from tfengine.config.stages import Stages
from tfengine.distributed import DistributedContext
from tfengine.network.protocol.registry import Registry
from tfengine.runtime.datasets.config_datasets import Datasets
from tfengine.runtime.signals import StopRequest


@dataclass(frozen=True)
class Job:
    settings: Settings
    stages: Stages
    registry: Registry
    context: DistributedContext
    datasets: Datasets
    stop: StopRequest

    def at_checkpoint(self) -> tuple["Job", Start]:
        """For a task that does not train: its checkpoint, and the job with the network of that epoch."""
        start = self.context.from_rank_0(lambda: inference_start(self.settings.checkpoints, verify=True))
        return replace(self, settings=self.stages.enter(start.network_epoch).settings), start
