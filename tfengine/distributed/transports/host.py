"""The base class for a transport that sums NumPy arrays."""

import itertools
from abc import abstractmethod

import numpy as np

from tfengine.backend import tf
from tfengine.distributed.transports.base import Transport
from tfengine.errors import UserError, explain
from tfengine.tensor.tensor import Raw


class HostTransport(Transport):
    """A :class:`Transport` that sums NumPy arrays in host memory. A subclass defines only :meth:`sum`."""

    @abstractmethod
    def sum(self, values: np.ndarray, *, channel: int, turn: int) -> np.ndarray:
        """Wait for the values that all ranks give for this channel and turn, and return their sum.

        It may block without a limit: all ranks run their sums one at a time, in the same order. Add the ranks' values
        in the same order everywhere, so that all ranks get the same bits.

        :param values: This rank's float32, float64 or int32 array. It has the same shape on all ranks.
        :param channel: The number of the op in the graph that asks for the sum.
        :param turn: How many sums this channel has computed before.
        :return: An array of the same shape.
        """

    def all_reduce(self, tensor: Raw, *, on_cpu: bool) -> Raw:
        """Add an op that calls :meth:`sum` on the CPU."""
        channel, turns = next(self._keys), itertools.count()

        def run(values: np.ndarray) -> np.ndarray:
            try:
                total = self.sum(values.copy(), channel=channel, turn=next(turns))
                return np.asarray(total, values.dtype).reshape(values.shape)
            except Exception as error:
                raise UserError(f"{type(self).__name__}: {explain(error)}") from None

        with tf.device("/cpu:0"):
            return tf.ensure_shape(tf.numpy_function(run, [tensor], tensor.dtype), tensor.shape)
