"""Build and run the ops of a training step, and hold the optimizer's state."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfengine.arithmetic.updates import Gradient, GradientSums, Update, to_dense
from tfengine.backend import tf
from tfengine.config.keys.settings import UpdateSettings
from tfengine.errors import ConfigError
from tfengine.options import call_with_accepted
from tfengine.runtime.model import BatchArrays, Model
from tfengine.runtime.weights.variables import Variables
from tfengine.tensor.tensor import Arrays, Raw
from tfengine.training.update.clipping import Clipper
from tfengine.training.update.diagnostics import Diagnostics
from tfengine.training.update.gradients import Gradients, with_l2
from tfengine.training.update.layer_optimizers import own_optimizers
from tfengine.training.update.moving_average import MovingAverage
from tfengine.training.update.optimizers import Optimizer

log = logging.getLogger(__name__)
_SUM = "accumulation/sum"


class StepFigures(NamedTuple):
    """The learning rate that a step used, and the norm of its gradients."""

    rate: float
    gradient_norm: float
    """The global norm of the step's own gradients, before L2, accumulation, noise and clipping."""


class Updater:
    """Applies gradients to a model's variables, but only in steps whose loss and gradients are finite.

    Python counts the steps and decides which of them update, so no op can race with a counter in the graph.
    """

    def __init__(
        self,
        model: Model,
        gradients: Gradients,
        loss: Raw,
        optimizer: Optimizer,
        settings: UpdateSettings,
        sparse_squares: Mapping[str, Raw] | None = None,
    ) -> None:
        """Add the update ops to the default graph, which must be the model's. A `Stepper` has built the `gradients`.

        `sparse_squares` is as in `Clipper`.
        """
        self._model, self._settings = model, settings
        self._period = max(settings.accum_grad_multiple_step, 1)
        self._slots = Variables("slot")
        self._initial_values: dict[str, float] = {}
        self._epoch_rate = tf.compat.v1.placeholder(tf.float32, [])
        self._update_number = tf.compat.v1.placeholder(tf.float32, [])
        self._epoch = tf.compat.v1.placeholder(tf.int64, [])
        self.updates = 0
        """How many updates the optimizer has made."""
        self.last_step: StepFigures | None = None
        """None if the last step only lowered the loss scale."""

        self.diagnostics = Diagnostics(model, gradients)
        clipper = Clipper(model, settings, sparse_squares or {})
        if settings.decouple_constraints:
            pending = {name: Gradient(raw) for name, raw in gradients.items()}
        else:
            pending = with_l2(model, gradients)
        sums = clipper.measure(pending)
        norm = tf.sqrt(tf.add_n([sums[name].squares for name in gradients]))
        self._is_finite = self._check_finite(loss, [sums[name] for name in gradients], norm)
        # An op that depends on an untaken branch never runs. So every op that writes depends on this gate.
        self._gate = tf.identity(tf.raw_ops.Switch(data=self._is_finite, pred=self._is_finite)[1])

        self.variable_names = list(pending)
        resets: list[Raw] = []
        if self._period > 1:
            pending, self._accumulate, resets = self._accumulators(pending)
        pending = clipper.apply(pending, sums if self._period == 1 else None)

        step_rate = tf.cast(self._step_rate(), tf.float32)
        scale = model.context.num_ranks if model.context.options.scale_lr else 1
        self._optimizers = dict.fromkeys(pending, optimizer) | own_optimizers(model.plan, settings)
        multipliers = {used.learning_rate_multiplier for used in (optimizer, *self._optimizers.values())}
        rates = {multiplier: step_rate * (multiplier * scale) for multiplier in sorted(multipliers)}
        self._rate_norm_and_loss = tf.stack([rates[optimizer.learning_rate_multiplier], norm, loss])

        self.average = MovingAverage(model, pending, settings.moving_average_decay, self._update_number)
        # Updates wait for all gradients. Until then a variable is still being read, and would have to be copied.
        with tf.control_dependencies([tf.group([gradient.raw for gradient in pending.values()], norm, self._gate)]):
            updates = [
                self.average.follow_update(name, self._apply(name, gradient, rates))
                for name, gradient in pending.items()
            ]
            self._update = tf.group(updates, resets)

    def step(
        self,
        fetches: Any,
        batch: BatchArrays | None,
        *,
        epoch: int,
        rate: float,
        extra_feed: Mapping[Raw, Any] | None = None,
    ) -> tuple[Any, bool]:
        """Run one training step. Return the values of `fetches`, and whether the step was finite.

        A step that is not finite changes no parameter. An overflow that a lower loss scale can cure counts as finite.
        """
        model = self._model
        updates_now = (model.global_step + 1) % self._period == 0
        feed = {self._epoch_rate: rate, self._update_number: self.updates + 1, self._epoch: epoch, **(extra_feed or {})}
        op = self._update if updates_now else self._accumulate
        wanted = [fetches, self._is_finite, self._rate_norm_and_loss, self.diagnostics.norm_fetches(), op]
        with self.diagnostics.tracing_if_due():
            results, is_finite, figures, norms, _ = model.run(wanted, batch, model.global_step, feed)
        self.diagnostics.norms = {name: float(value) for name, value in norms.items()}
        used_rate, norm, loss = figures.tolist()
        self.last_step = StepFigures(used_rate, norm)
        model.global_step += 1
        if updates_now and is_finite:
            self.updates += 1
        if model.loss_scale and np.isfinite(loss) and model.loss_scale.note_step(overflowed=not is_finite):
            if not is_finite:
                self._skip(updates_now)
            return results, True
        return results, bool(is_finite)

    def _skip(self, was_to_update: bool) -> None:
        """Discard a step that overflowed. If it was to update, also clear the accumulated gradients.

        Otherwise the next update would be twice as large.
        """
        self.last_step = None
        if was_to_update:
            sums = {name: shape for name, shape in self._slots.shapes.items() if name.endswith(_SUM)}
            self._slots.write(self._model.session, {name: np.zeros(shape, np.float32) for name, shape in sums.items()})

    def _check_finite(self, loss: Raw, sums: Sequence[GradientSums], norm: Raw) -> Raw:
        """Return a scalar that is True if the values that the settings ask to check are all finite."""
        checked = [tf.zeros([])]
        if self._settings.stop_on_nonfinite_train_score:
            checked.append(loss)
        if not self._settings.gradient_nan_inf_filter:
            if self._settings.gradient_clip:  # it repairs values whose squares overflow, so the norm is no test
                checked += [own.values for own in sums]
            else:
                checked.append(norm)
        return tf.math.is_finite(tf.add_n(checked))

    def _accumulators(self, gradients: Mapping[str, Gradient]) -> tuple[dict[str, Gradient], Raw, list[Raw]]:
        """Return the gradient sums including this step's, the op that stores them, and the ops that clear them."""
        sums, stores, resets = {}, [], []
        for name, gradient in gradients.items():
            slot = self._add_slot(name, _SUM, 0.0)
            sums[name] = self._slots.values[slot] + to_dense(gradient.computed())
            with tf.control_dependencies([sums[name], self._gate]):
                stores.append(self._slots.assign(slot, sums[name]))
                resets.append(self._slots.assign(slot, tf.zeros(self._slots.shapes[slot])))
        return {name: Gradient(total) for name, total in sums.items()}, tf.group(stores), resets

    def _step_rate(self) -> Raw:
        """Return the step's learning rate, a scalar: the fed rate after any `dynamic_learning_rate`."""
        schedule, step = self._settings.dynamic_learning_rate, self._model.global_train_step
        if callable(schedule):
            offered = {
                "global_train_step": step,
                "learning_rate": self._epoch_rate,
                "epoch": self._epoch,
                "network": self._model,
            }
            try:
                rate = call_with_accepted("dynamic_learning_rate", schedule, offered)
            except Exception as error:
                error.add_note(f"in dynamic_learning_rate, which gets {', '.join(offered)} as TensorFlow values")
                raise
            if rate is None:
                raise ConfigError('key "dynamic_learning_rate": the function returns nothing. Return the rate.')
            return rate
        if sawtooth := self._settings.sawtooth():
            return self._epoch_rate * sawtooth.decay ** tf.cast(step % sawtooth.interval, tf.float32)
        return self._epoch_rate

    def _apply(self, name: str, gradient: Gradient, rates: Mapping[float, Raw]) -> Raw:
        """Return the op that applies weight decay and the optimizer to one variable. `rates` is by multiplier."""
        optimizer, handle = self._optimizers[name], self._model.variables.handles[name]
        rate = rates[optimizer.learning_rate_multiplier]
        slots = {
            slot: self._slots.handles[self._add_slot(name, f"{optimizer.family}/{slot}", initial_value)]
            for slot, initial_value in optimizer.slots().items()
        }
        variable = self._model.plan.variables[name]
        l2 = variable.l2 if self._settings.decouple_constraints else 0.0
        weight_decay = optimizer.decay_of(variable.param)
        decay = 2 * l2 + weight_decay * rate if l2 or weight_decay else None
        update = Update(handle, slots, gradient, rate, self._update_number, decay)
        return optimizer.apply(update, self._model.arithmetic)

    def _add_slot(self, variable: str, slot: str, initial_value: float) -> str:
        """Add a state variable with the shape of `variable`, and return its name."""
        name, variables = f"{variable}/{slot}", self._model.variables
        with tf.control_dependencies(None):
            self._slots.add(name, variables.shapes[variable], variables.devices[variable])
        self._initial_values[name] = initial_value
        return name

    def slots(self) -> Arrays:
        """Return a copy of the optimizer's state, by "<variable>/<optimizer>/<slot>"."""
        scale = self._model.loss_scale
        return self._slots.read(self._model.session) | (scale.as_slots() if scale else {})

    def reset(self) -> None:
        """Give the optimizer its initial state. The model must have its values already."""
        self.restore(None, 0)

    def restore(self, slots: Arrays | None, updates: int) -> None:
        """Set the optimizer's state, and reset the slots that are not given. The model must have its values already."""
        self.average.reset_to_model()
        if self._model.loss_scale:
            self._model.loss_scale.restore(slots or {})
        shapes = self._slots.shapes
        kept = {name: value for name, value in (slots or {}).items() if shapes.get(name) == value.shape}
        fresh = {
            name: np.full(shapes[name], value, np.float32)
            for name, value in self._initial_values.items()
            if name not in kept
        }
        if slots is not None and fresh:
            log.warning(
                f'the saved optimizer state lacks {len(fresh)} slots, such as "{min(fresh)}". '
                "They start from their initial values."
            )
        families = {optimizer.family for optimizer in self._optimizers.values() if optimizer.slots()}
        is_same_optimizer = all(any(f"/{family}/" in name for name in kept) for family in families)
        self.updates = updates if is_same_optimizer else 0
        self._slots.write(self._model.session, kept | fresh)
