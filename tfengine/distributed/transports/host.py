"""The base for a transport that adds up NumPy arrays."""

import itertools
from abc import abstractmethod

import numpy as np

from tfengine.backend import tf
from tfengine.distributed.transports.base import Transport
from tfengine.errors import UserError, explain
from tfengine.tensor.tensor import Raw


class HostTransport(Transport):
    """`sum` may block a thread of TensorFlow's: all ranks run their sums one at a time, in the same order."""

    @abstractmethod
    def sum(self, values: np.ndarray, *, channel: int, turn: int) -> np.ndarray:
        """Wait for the values that all ranks give for this `channel` and `turn`, and add them up.

        Each op in a graph is a channel, and its turns come one after the other, from 0.
        """

    def all_reduce(self, tensor: Raw, *, on_cpu: bool) -> Raw:
        channel, turns = next(self._keys), itertools.count()

        def run(values: np.ndarray) -> np.ndarray:
            try:
                total = self.sum(values.copy(), channel=channel, turn=next(turns))
                return np.asarray(total, values.dtype).reshape(values.shape)
            except Exception as error:
                raise UserError(f"{type(self).__name__}: {explain(error)}") from None

        with tf.device("/cpu:0"):
            return tf.ensure_shape(tf.numpy_function(run, [tensor], tensor.dtype), tensor.shape)
