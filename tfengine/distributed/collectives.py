"""Add all-reduce ops to a graph, so that they run in the same order on all ranks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


class Collectives:
    """Chains the all-reduces of one session call: each waits for the one that was added before it.

    TensorFlow runs independent ops in any order, and two ranks that entered different all-reduces first would deadlock.
    Running the last one runs them all.
    """

    def __init__(self, all_reduce: Callable[..., Raw]) -> None:
        self._all_reduce = all_reduce
        self._inputs: list[Raw] = []
        self._sums: list[Raw] = []

    @property
    def last(self) -> list[Raw]:
        """The last all-reduce in a list, which is empty if there is none. Fetching it runs all of them."""
        return [total.op for total in self._sums[-1:]]

    def sum(self, tensor: Raw, *, on_cpu: bool = False) -> Raw:
        """Sum a tensor of fixed shape over the ranks."""
        self._inputs.append(tf.identity(tensor))
        with tf.control_dependencies(self.last):
            self._sums.append(self._all_reduce(self._inputs[-1], on_cpu=on_cpu))
        return self._sums[-1]

    def sum_with_gradient(self, tensor: Raw) -> Raw:
        """Like `sum`, but differentiable. Every rank's loss depends on the tensor, so its gradient is summed too."""

        @tf.custom_gradient  # type: ignore[untyped-decorator]
        def summed(own: Raw) -> tuple[Raw, Callable[[Raw], Raw]]:
            return self.sum(own), lambda gradient: self.sum(tf.ensure_shape(gradient, tensor.shape))

        self._inputs.append(tf.identity(tensor))  # a custom gradient makes its result wait for its argument
        return summed(self._inputs[-1])

    def zero_inputs(self) -> dict[Raw, Any]:
        """Return the feed with which a rank that has no batch takes part, and adds zeros."""
        return {own: np.zeros(own.shape, own.dtype.as_numpy_dtype) for own in self._inputs}

    def determines(self, op: Raw) -> bool:
        """Return whether `op` depends only on these sums and the variables, so that it can run with `zero_inputs`."""
        sums = {total.op for total in self._sums}
        ends = sums | {own.op for own in self._inputs}
        seen, pending = set(), [op]
        while pending:
            if (current := pending.pop()) not in seen:
                seen.add(current)
                if current not in ends:
                    pending += [*(x.op for x in current.inputs), *current.control_inputs]
        return bool(seen & sums) and all(current.type != "Placeholder" for current in seen)
