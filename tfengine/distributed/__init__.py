"""Run several ranks on one model, through Horovod, our own TCP and NCCL transport, or a user's transport.

`launch.py` finds this process's rank, `joining.py` connects the ranks through one of the `transports`, and the
resulting `DistributedContext` is all that the rest of tfengine sees. `watchdog.py` ends the job if a rank fails.
"""

from tfengine.distributed.context import DistributedContext
from tfengine.distributed.launch import Launch
from tfengine.distributed.transports.base import Transport
from tfengine.distributed.transports.host import HostTransport

__all__ = ["DistributedContext", "HostTransport", "Launch", "Transport"]
