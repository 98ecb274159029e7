"""Find the layer in which a NaN or an infinity arose, by running the step again with checks on every layer."""

from dataclasses import replace

from tfengine.arithmetic.updates import values_of
from tfengine.backend import tf
from tfengine.errors import NetworkError
from tfengine.network.plan.loops.scheduling import LoopBody
from tfengine.network.plan.paths import layer_path
from tfengine.runtime.model import BatchArrays, Model
from tfengine.tensor.tensor import Raw


class NonfiniteLocator:
    """Holds a second copy of the training graph, which checks each output, loss and gradient."""

    def __init__(self, model: Model) -> None:
        self._model, plan = model, model.plan
        checking = replace(plan, settings=replace(plan.settings, debug_add_check_numerics_on_output=True))
        self._emitted = emitted = model.emit(training=True, plan=checking)
        self._stepwise = {path for item in plan.order if isinstance(item, LoopBody) for path in item.paths()}
        outputs = {path: x.raw_tensor for path, x in emitted.outputs.items() if x.dtype.startswith("float")}
        with model.graph.as_default():
            self._losses = {name: _is_finite(x.value) for name, x in emitted.losses.items() if x.value is not None}
            self._outputs = self._finite_gradients({path: raw for path, raw in outputs.items() if path in plan.nodes})
            self._variables = self._finite_gradients(model.variables.values)

    def _finite_gradients(self, values: dict[str, Raw]) -> dict[str, Raw]:
        """Return, for each value that the loss depends on, a scalar that is True if its gradient is finite."""
        values = {name: raw for name, raw in values.items() if raw is not None and raw.graph is self._model.graph}
        gradients = tf.gradients(self._emitted.objective, list(values.values()))
        return {name: _is_finite(found) for name, found in zip(values, gradients, strict=True) if found is not None}

    def locate(self, batch: BatchArrays, step: int) -> tuple[str, str] | None:
        """Return the first layer with a value that is not finite, and which value that is. None if all are finite."""
        plan = self._model.plan
        try:
            losses, outputs, variables = self._model.run([self._losses, self._outputs, self._variables], batch, step)
        except NetworkError as error:
            return error.layer, "its output"
        if loss := next((name for name, is_finite in losses.items() if not is_finite), None):
            return plan.losses[loss].parsed.path, "its loss"
        # Gradients flow backwards, so the last layer that has a bad one got it from a layer that reads it.
        if bad := [path for path, is_finite in outputs.items() if not is_finite]:
            readers = [path for path, node in plan.nodes.items() if bad[-1] in node.parsed.needs]
            if within := [path for path in readers if path in self._stepwise]:
                return layer_path(plan.nodes[within[0]].parsed.loops[0]), "a gradient within its loop"
            if len(readers) == 1:
                return readers[0], "the gradient that it passes back"
            return bad[-1], "the gradient of its output"
        if name := next((name for name in reversed(variables) if not variables[name]), None):
            return plan.variables[name].layer, f'the gradient of "{name}"'
        return None


def _is_finite(value: Raw) -> Raw:
    return tf.math.is_finite(tf.reduce_sum(values_of(value)))
