"""The base for a transport of a user's own that adds up NumPy arrays."""

import contextlib
import itertools
import threading
import weakref
from abc import abstractmethod
from concurrent.futures import Future
from typing import Any

import numpy as np

from tfengine.backend import tf
from tfengine.distributed.launch import Launch
from tfengine.distributed.transports import Transport
from tfengine.errors import UserError, explain
from tfengine.tensor.tensor import Raw


class HostTransport(Transport):
    """One step holds several sums, which ranks may reach in any order. So each waits in a thread of its own.

    Waiting inside an op would hold one of TensorFlow's few threads, and two ranks could block each other for ever.
    """

    def __init__(self, launch: Launch, config: Any) -> None:
        super().__init__(launch, config)
        self._sessions: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    @abstractmethod
    def sum(self, values: np.ndarray, *, channel: int, turn: int) -> np.ndarray:
        """Wait for the values that all ranks give for this `channel` and `turn`, and add them up.

        The turns of a channel come one after the other, from 0. Different channels are called at the same time.
        """

    def session(self, graph: Any, config: Any) -> Any:
        session = super().session(graph, config)
        self._sessions[graph] = weakref.ref(session)
        return session

    def all_reduce(self, tensor: Raw, *, on_cpu: bool) -> Raw:
        channel, turns, pending = next(self._keys), itertools.count(), list[Future[np.ndarray]]()

        def work(values: np.ndarray, result: Future[np.ndarray]) -> None:
            try:
                total = self.sum(values, channel=channel, turn=next(turns))
                result.set_result(np.asarray(total, values.dtype).reshape(values.shape))
            except Exception as error:
                result.set_exception(UserError(f"{type(self).__name__}: {explain(error)}"))
            with contextlib.suppress(tf.errors.CancelledError):  # the job may end before this call has returned
                self._sessions[signal.graph]().run(signal)

        def start(values: np.ndarray) -> bool:
            pending.append(Future())
            threading.Thread(target=work, args=(values.copy(), pending[-1]), daemon=True).start()
            return True

        with tf.device("/cpu:0"):
            finished = tf.queue.FIFOQueue(1, [tf.bool], shapes=[()])
            with tf.control_dependencies(None):
                signal = finished.enqueue(True)
            with tf.control_dependencies([tf.numpy_function(start, [tensor], tf.bool)]):
                is_done = finished.dequeue()
            total = tf.numpy_function(lambda _: pending.pop().result(), [is_done], tensor.dtype)
        return tf.ensure_shape(total, tensor.shape)
