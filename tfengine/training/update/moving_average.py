"""An exponential moving average of the trained parameters, kept in the graph."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tfengine.backend import tf
from tfengine.runtime.model import Model
from tfengine.runtime.weights.variables import Variables
from tfengine.tensor.tensor import Arrays, Raw


class MovingAverage:
    """Keeps the average in variables of its own, and swaps it into the model for evaluating and saving.

    A checkpoint stores the average under the parameters' names, so whatever loads it gets the average.
    """

    def __init__(self, model: Model, names: Iterable[str], decay: float, updates: Raw) -> None:
        """`updates` is the number of the current update, from 1. With a `decay` of 0 there is no average."""
        self._model, self.variables = model, Variables("average")
        self._trained: Arrays | None = None
        # The first updates weigh more, or a short training would end with little but its initial values.
        self._weight = tf.maximum(1 - decay, 9 / (10 + updates)) if decay else None
        if not decay:
            return
        for name in names:
            self.variables.add(name, model.variables.shapes[name], model.variables.devices[name])

    def follow_update(self, name: str, update: Raw) -> Raw:
        """Return an op that runs `update` of a parameter, and then updates the parameter's average."""
        if name not in self.variables.handles:
            return update
        with tf.control_dependencies([update]):
            value = tf.raw_ops.ReadVariableOp(resource=self._model.variables.handles[name], dtype=tf.float32)
        return tf.raw_ops.ResourceApplyGradientDescent(
            var=self.variables.handles[name], alpha=self._weight, delta=self.variables.values[name] - value
        )

    def reset_to_model(self) -> None:
        """Set the average to the model's current values."""
        if self.variables.handles:
            self.variables.write(self._model.session, self._model_values())

    @contextmanager
    def swapped_in(self) -> Iterator[Arrays]:
        """Give the model the averaged values within the block, and yield the trained values that they replace."""
        if self._trained is not None or not self.variables.handles:
            yield self._trained or {}
            return
        model, self._trained = self._model, self._model_values()
        model.variables.write(model.session, self.variables.read(model.session))
        yield self._trained
        model.variables.write(model.session, self._trained)
        self._trained = None

    def _model_values(self) -> Arrays:
        return self._model.session.run({name: self._model.variables.values[name] for name in self.variables.handles})
