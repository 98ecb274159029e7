"""The transport of `horovodrun` and `mpirun`."""

import contextlib
import importlib
import os
import socket
from typing import Any, final

from tfengine.backend import tf
from tfengine.distributed.launch import Launch
from tfengine.distributed.transports.base import Transport
from tfengine.errors import UserError, explain
from tfengine.tensor.tensor import Raw


@final
class HorovodTransport(Transport):
    """Sums with Horovod's all-reduce, over Gloo, MPI or NCCL."""

    def __init__(self, launch: Launch, config: Any, patience: float) -> None:
        super().__init__(launch, config)
        os.environ["HOROVOD_GLOO_TIMEOUT_SECONDS"] = str(round(2 * patience))
        os.environ.setdefault("HOROVOD_STALL_CHECK_DISABLE", "1")
        os.environ.setdefault("HOROVOD_LOG_LEVEL", "fatal")  # it reports a lost rank as a network error
        try:
            self._horovod = importlib.import_module("horovod.tensorflow")
        except Exception as error:
            raise UserError(
                f"{launch.launcher} started {launch.num_ranks} ranks, but Horovod does not load ({explain(error)}). "
                "Run `tfengine install-horovod`, or use `tfengine train --nproc N`."
            ) from error

    @property
    def name(self) -> str:
        return "Horovod with MPI" if self._horovod.mpi_enabled() else "Horovod with Gloo"

    @property
    def has_nccl(self) -> bool:
        return bool(self._horovod.nccl_built())

    def connect(self) -> None:
        self._horovod.init()
        if (self._horovod.rank(), self._horovod.size()) != (self.launch.rank, self.launch.num_ranks):
            raise UserError(
                f"Horovod does not see the ranks of {self.launch.launcher}. Run `tfengine install-horovod --mpi`."
            )

    def all_reduce(self, tensor: Raw, *, on_cpu: bool) -> Raw:
        device = "/cpu:0" if on_cpu or not self.has_nccl else "/gpu:0"
        total = self._horovod.allreduce(
            tensor, op=self._horovod.Sum, device_dense=device, name=f"sum{next(self._keys)}"
        )
        return tf.ensure_shape(total, tensor.shape)

    def own_addresses(self) -> list[str]:
        names = [os.environ.get("HOROVOD_HOSTNAME", "localhost"), socket.gethostname()]
        with contextlib.suppress(KeyError, OSError), socket.socket(type=socket.SOCK_DGRAM) as route:
            route.connect((os.environ["HOROVOD_GLOO_RENDEZVOUS_ADDR"], 1))  # picks an interface, and sends nothing
            names.insert(0, route.getsockname()[0])
        return names

    def close(self) -> None:
        self._horovod.shutdown()
