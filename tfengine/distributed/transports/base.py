"""A transport adds up a tensor over all ranks. Everything else that ranks share is built on that one op."""

import itertools
import socket
from abc import ABC, abstractmethod
from typing import Any

from tfengine.backend import tf
from tfengine.distributed.launch import Launch
from tfengine.tensor.tensor import Raw


class Transport(ABC):
    """Ranks build and run their collectives in the same order. None times out: the watchdog sees to that."""

    def __init__(self, launch: Launch, config: Any) -> None:
        """`config` is for sessions. The first one of a process fixes its thread pools."""
        self.launch, self.config = launch, config
        self._keys = itertools.count(1)

    @property
    def name(self) -> str:
        """For the log."""
        return type(self).__name__

    @property
    def has_nccl(self) -> bool:
        """Whether `all_reduce` goes through NCCL for a tensor on a GPU."""
        return False

    def connect(self) -> None:  # noqa: B027
        """Wait for the other ranks, unless `__init__` has."""

    def absent_ranks(self) -> str:
        """Whom `connect` is still waiting for. Another thread asks this when the time is up."""
        return f"one of the {self.launch.num_ranks} ranks"

    @abstractmethod
    def all_reduce(self, tensor: Raw, *, on_cpu: bool) -> Raw:
        """Add an op to the graph that sums a tensor of fixed shape over the ranks."""

    def own_addresses(self) -> list[str]:
        """Names under which other hosts may reach this one, the most likely first."""
        if not self.launch.addresses:
            return [socket.gethostname()]
        return [self.launch.addresses[self.launch.rank].rpartition(":")[0].strip("[]")]

    def session(self, graph: Any, config: Any) -> Any:
        """A session that can run the collectives in `graph`."""
        return tf.compat.v1.Session(graph=graph, config=config)

    def close(self) -> None:  # noqa: B027
        """Called once all ranks are done."""
