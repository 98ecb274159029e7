"""What some training steps measure on request: the norm of each variable and gradient, and a trace of the ops."""

import contextlib
from collections.abc import Iterator
from typing import Any

from tfengine.arithmetic.updates import to_dense
from tfengine.backend import tf
from tfengine.runtime.model import Model
from tfengine.tensor.tensor import Raw
from tfengine.training.update.gradients import Gradients


class Diagnostics:
    """Follows the keys "debug_grad_summaries" and "store_metadata_mod_step". Only rank 0 measures."""

    def __init__(self, model: Model, gradients: Gradients) -> None:
        self._model, self._is_measuring = model, model.context.rank == 0
        self._norm_ops: dict[str, Raw] = {}
        if model.settings.debug_grad_summaries and self._is_measuring:
            for name, gradient in gradients.items():
                self._norm_ops[f"gradient_norm/{name}"] = tf.norm(to_dense(gradient))
                self._norm_ops[f"parameter_norm/{name}"] = tf.norm(model.variables.values[name])
        self.norms: dict[str, float] = {}
        """The norms of the last step, by the name of their figure. Empty unless that step ends a record."""
        self.trace: Any = None
        """TensorFlow's `StepStats` of the last step, if it was traced."""

    def norm_fetches(self) -> dict[str, Raw]:
        """Return what the next step has to fetch for `norms`."""
        interval = self._model.settings.metrics_interval_steps
        return self._norm_ops if interval and (self._model.global_step + 1) % interval == 0 else {}

    @contextlib.contextmanager
    def tracing_if_due(self) -> Iterator[None]:
        """Run the next step in this block, to set `trace`."""
        model, self.trace = self._model, None
        interval = model.settings.store_metadata_mod_step
        if not (interval and self._is_measuring) or (model.global_step + 1) % interval or model.traces is not None:
            yield
            return
        model.traces = []
        try:
            yield
            self.trace = model.traces[-1]
        finally:
            model.traces = None
