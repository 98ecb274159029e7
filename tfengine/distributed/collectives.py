"""The collectives of one session call, in an order that is the same on all ranks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


class Collectives:
    """Each all-reduce waits for the one that was added before it.

    TensorFlow runs independent ops in any order. Two ranks that entered different collectives first would then wait for
    each other for ever, with NCCL as with a transport that blocks. Whoever runs the last one runs them all.
    """

    def __init__(self, all_reduce: Callable[..., Raw]) -> None:
        self._all_reduce = all_reduce
        self._inputs: list[Raw] = []
        self._sums: list[Raw] = []

    @property
    def last(self) -> list[Raw]:
        """Fetch this to run all of them. Empty if there are none."""
        return [total.op for total in self._sums[-1:]]

    def sum(self, tensor: Raw, *, on_cpu: bool = False) -> Raw:
        """Sum a tensor of fixed shape over the ranks."""
        self._inputs.append(tf.identity(tensor))
        with tf.control_dependencies(self.last):
            self._sums.append(self._all_reduce(self._inputs[-1], on_cpu=on_cpu))
        return self._sums[-1]

    def sum_with_gradient(self, tensor: Raw) -> Raw:
        """As `sum`. Every rank's loss depends on this rank's values, so the gradient is a sum over the ranks too."""

        @tf.custom_gradient  # type: ignore[untyped-decorator]
        def summed(own: Raw) -> tuple[Raw, Callable[[Raw], Raw]]:
            return self.sum(own), lambda gradient: self.sum(tf.ensure_shape(gradient, tensor.shape))

        self._inputs.append(tf.identity(tensor))  # a custom gradient makes its result wait for its argument
        return summed(self._inputs[-1])

    def zero_inputs(self) -> dict[Raw, Any]:
        """The feed with which a rank that has no batch takes part, and adds nothing."""
        return {own: np.zeros(own.shape, own.dtype.as_numpy_dtype) for own in self._inputs}

    def determines(self, op: Raw) -> bool:
        """Whether `op` follows from these sums and the variables, so that it can run with `zero_inputs` alone."""
        sums = {total.op for total in self._sums}
        ends = sums | {own.op for own in self._inputs}
        seen, pending = set(), [op]
        while pending:
            if (current := pending.pop()) not in seen:
                seen.add(current)
                pending += [] if current in ends else [*(x.op for x in current.inputs), *current.control_inputs]
        return bool(seen & sums) and all(current.type != "Placeholder" for current in seen)
