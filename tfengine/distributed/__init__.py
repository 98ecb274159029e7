"""Several ranks that work on one model, through Horovod, our own TCP and NCCL transport, or a user's transport."""

from tfengine.distributed.context import DistributedContext
from tfengine.distributed.launch import Launch
from tfengine.distributed.transports.base import Transport
from tfengine.distributed.transports.host import HostTransport

__all__ = ["DistributedContext", "HostTransport", "Launch", "Transport"]
