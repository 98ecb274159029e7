"""The base class of transports. Everything that ranks share is built on its one operation, the all-reduce."""

import itertools
import socket
from abc import ABC, abstractmethod
from typing import Any

from tfengine.backend import tf
from tfengine.distributed.launch import Launch
from tfengine.tensor.tensor import Raw


class Transport(ABC):
    """The base class for a way to sum tensors over all ranks with a TensorFlow op.

    Define :meth:`all_reduce`, and name the subclass as ``"transport"`` in the config key ``distributed``. To sum NumPy
    arrays instead, derive from :class:`HostTransport`. A job with one rank makes no transport.

    A subclass may connect to the other ranks in ``__init__``. No method needs a timeout: tfengine ends a job whose
    ranks are gone or stalled.

    :param launch: This rank's place in the job, a :class:`Launch`. It is kept as ``self.launch``.
    :param config: The ``ConfigProto`` of the rank's sessions. It is kept as ``self.config``.
    """

    def __init__(self, launch: Launch, config: Any) -> None:
        self.launch, self.config = launch, config
        self._keys = itertools.count(1)

    @property
    def name(self) -> str:
        """The transport's name in the log."""
        return type(self).__name__

    @property
    def has_nccl(self) -> bool:
        """Whether `all_reduce` goes through NCCL for a tensor on a GPU."""
        return False

    def connect(self) -> None:  # noqa: B027
        """Wait for the other ranks, unless ``__init__`` has done so."""

    def absent_ranks(self) -> str:
        """Describe the ranks that `connect` is still waiting for.

        Another thread calls this when the deadline passes.
        """
        return f"one of the {self.launch.num_ranks} ranks"

    @abstractmethod
    def all_reduce(self, tensor: Raw, *, on_cpu: bool) -> Raw:
        """Add an op to the default graph that sums a tensor over all ranks, and return its result.

        All ranks build these ops in the same order, and run them one at a time in that order.

        :param tensor: A float32, float64 or int32 tensor with a fixed shape, which is the same on all ranks.
        :param on_cpu: If true, the sum must be computed in host memory. Otherwise it may stay on the GPU.
        :return: A tensor of the same shape and type, with the same values on every rank.
        """

    def own_addresses(self) -> list[str]:
        """Return the names under which other hosts can reach this one, the most likely first.

        The ranks' watchdogs connect to these. The default is the launcher's address for this rank, or else the host's
        name.
        """
        if not self.launch.addresses:
            return [socket.gethostname()]
        return [self.launch.addresses[self.launch.rank].rpartition(":")[0].strip("[]")]

    def session(self, graph: Any, config: Any) -> Any:
        """Return a session that can run this transport's ops. The default is a local ``tf.compat.v1.Session``.

        :param graph: The ``tf.Graph`` with the ops.
        :param config: The ``ConfigProto`` to create the session with.
        """
        return tf.compat.v1.Session(graph=graph, config=config)

    def close(self) -> None:  # noqa: B027
        """Release the connections. It is called once, when all ranks are done."""
