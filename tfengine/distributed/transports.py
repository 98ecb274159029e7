"""The ways to add up a tensor over all ranks. Everything else that ranks share is built on that one op."""

import contextlib
import importlib
import itertools
import logging
import os
import socket
from abc import ABC, abstractmethod
from typing import Any, final

from tfengine.backend import tf
from tfengine.distributed.launch import Launch
from tfengine.errors import UserError, explain
from tfengine.tensor.tensor import Raw

LOOPBACK = "127.0.0.1"
log = logging.getLogger(__name__)


class Transport(ABC):
    """Ranks must build and run their collectives in the same order. None times out: the watchdog sees to that."""

    def __init__(self, launch: Launch, config: Any) -> None:
        """`config` is for sessions. The first one of a process fixes its thread pools."""
        self.launch, self.config = launch, config
        self._keys = itertools.count(1)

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


@final
class HorovodTransport(Transport):
    def __init__(self, launch: Launch, config: Any, patience: float) -> None:
        super().__init__(launch, config)
        os.environ["HOROVOD_GLOO_TIMEOUT_SECONDS"] = str(round(2 * patience))
        os.environ.setdefault("HOROVOD_STALL_CHECK_DISABLE", "1")
        try:
            self._horovod = importlib.import_module("horovod.tensorflow")
        except Exception as error:
            raise UserError(
                f"{launch.launcher} started {launch.num_ranks} ranks, but Horovod does not load ({explain(error)}). "
                "Run `tfengine install-horovod`, or use `tfengine train --nproc N`."
            ) from error
        self._horovod.init()
        if (self._horovod.rank(), self._horovod.size()) != (launch.rank, launch.num_ranks):
            raise UserError(
                f"Horovod does not see the ranks of {launch.launcher}. Run `tfengine install-horovod --mpi`."
            )

    def all_reduce(self, tensor: Raw, *, on_cpu: bool) -> Raw:
        device, name = "/cpu:0" if on_cpu else "", f"sum{next(self._keys)}"
        return self._horovod.allreduce(tensor, op=self._horovod.Sum, device_dense=device, name=name)

    def own_addresses(self) -> list[str]:
        names = [os.environ.get("HOROVOD_HOSTNAME", "localhost"), socket.gethostname()]
        with contextlib.suppress(KeyError, OSError), socket.socket(type=socket.SOCK_DGRAM) as route:
            route.connect((os.environ["HOROVOD_GLOO_RENDEZVOUS_ADDR"], 1))  # picks an interface, and sends nothing
            names.insert(0, route.getsockname()[0])
        return names

    def close(self) -> None:
        self._horovod.shutdown()


@final
class TensorFlowTransport(Transport):
    def __init__(self, launch: Launch, config: Any) -> None:
        super().__init__(launch, config)
        self._has_gpu = bool(config.device_count["GPU"])
        port = launch.addresses[launch.rank].rpartition(":")[2]
        # Otherwise gRPC would reach the other ranks through the site's web proxy.
        os.environ.setdefault("no_grpc_proxy", ",".join({address.rpartition(":")[0] for address in launch.addresses}))
        try:
            cluster = {"worker": list(launch.addresses)}
            self._server = tf.distribute.Server(cluster, "worker", launch.rank, config=self._joined(config))
        except tf.errors.OpError as error:
            raise UserError(
                f"rank {launch.rank} cannot listen on port {port}. Free it, or choose another "
                "in TF_CONFIG or, under Slurm, with TFENGINE_PORT."
            ) from error
        if all(address.startswith((f"{LOOPBACK}:", "localhost:")) for address in launch.addresses):
            _restrict_to_loopback(int(port))

    def all_reduce(self, tensor: Raw, *, on_cpu: bool) -> Raw:
        on_gpu = self._has_gpu and not on_cpu
        group = {"group_size": self.launch.num_ranks, "group_key": 1 + on_gpu, "instance_key": next(self._keys)}
        with tf.device("/gpu:0" if on_gpu else "/cpu:0"):
            total = tf.raw_ops.CollectiveReduceV2(
                input=tensor, ordering_token=[], merge_op="Add", final_op="Id", **group
            )
        return tf.ensure_shape(total, tensor.shape)

    def session(self, graph: Any, config: Any) -> Any:
        return tf.compat.v1.Session(self._server.target, graph, self._joined(config))

    def _joined(self, config: Any) -> Any:
        joined = tf.compat.v1.ConfigProto()
        joined.CopyFrom(config)
        joined.experimental.collective_group_leader = "/job:worker/replica:0/task:0"
        joined.device_filters.append(f"/job:worker/task:{self.launch.rank}")
        return joined


def _restrict_to_loopback(port: int) -> None:
    """TensorFlow's server listens on every interface, whatever its address, and runs any graph that it is sent."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        with (
            contextlib.suppress(OSError, AttributeError),
            socket.fromfd(descriptor, socket.AF_INET6, socket.SOCK_STREAM) as found,
        ):
            if found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN) and found.getsockname()[1:2] == (port,):
                found.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                return
    log.warning(f"port {port} is open to other hosts: binding it to loopback needs Linux 5.7 or later.")
