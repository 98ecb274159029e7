"""An exponential moving average of the trained parameters, kept in the graph."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tfengine.backend import tf
from tfengine.runtime.model import Model
from tfengine.runtime.weights.variables import Variables
from tfengine.tensor.tensor import Arrays, Raw


class MovingAverage:
    """A checkpoint has the average in place of the parameters, so that whatever loads it needs to know nothing."""

    def __init__(self, model: Model, names: Iterable[str], decay: float, updates: Raw) -> None:
        """`updates` counts them, this one included. With a `decay` of 0 there is no average."""
        self._model, self.variables = model, Variables("average")
        self._trained: Arrays | None = None
        # The first updates weigh more, or a short training would end with little but its initial values.
        self._weight = tf.maximum(1 - decay, 9 / (10 + updates)) if decay else None
        for name in names if decay else ():
            self.variables.add(name, model.variables.shapes[name], model.variables.devices[name])

    def after(self, name: str, update: Raw) -> Raw:
        """`update` of a parameter, followed by that of its average."""
        if name not in self.variables.handles:
            return update
        with tf.control_dependencies([update]):
            value = tf.raw_ops.ReadVariableOp(resource=self._model.variables.handles[name], dtype=tf.float32)
        return tf.raw_ops.ResourceApplyGradientDescent(
            var=self.variables.handles[name], alpha=self._weight, delta=self.variables.values[name] - value
        )

    def begin(self) -> None:
        """Start from the model's values."""
        if self.variables.handles:
            self.variables.write(self._model.session, self._in_model())

    @contextmanager
    def swapped_in(self) -> Iterator[Arrays]:
        """Within the block the model has the average. Yields the trained values that this has displaced."""
        if self._trained is not None or not self.variables.handles:
            yield self._trained or {}
            return
        model, self._trained = self._model, self._in_model()
        model.variables.write(model.session, self.variables.read(model.session))
        yield self._trained
        model.variables.write(model.session, self._trained)
        self._trained = None

    def _in_model(self) -> Arrays:
        return self._model.session.run({name: self._model.variables.values[name] for name in self.variables.handles})
