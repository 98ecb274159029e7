"""Several ranks that work on one model, through Horovod or TensorFlow's own collectives."""

from tfengine.distributed.context import DistributedContext

__all__ = ["DistributedContext"]
