"""The `Job`, which the runner hands to every task."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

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
    """A loaded config with what a task needs to run it: layer classes, ranks, datasets and the stop request."""

    settings: Settings
    stages: Stages
    registry: Registry
    context: DistributedContext
    datasets: Datasets
    stop: StopRequest
    open_other: Callable[[str], AbstractContextManager["Job"]]
    """Opens another config file as for a prediction, such as that of a language model."""
    named_checkpoints: set[str] = field(default_factory=set, compare=False)
    """The checkpoints of such configs that the log has named. Copies of the job share the set."""

    def at_checkpoint(self) -> tuple["Job", Start]:
        """Choose the checkpoint for a task that does not train. Return the job with that epoch's network, and it."""
        start = self.context.from_rank_0(lambda: inference_start(self.settings.checkpoints, verify=True))
        return replace(self, settings=self.stages.enter(start.network_epoch).settings), start
