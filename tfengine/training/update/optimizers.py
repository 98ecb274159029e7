"""Update rules. Each is a frozen dataclass of its options.

The back end computes Adam, Nadam and AdamW. The others apply TensorFlow's fused op of their name.

The gradient of an embedding is sparse. Only the rows that were read are then updated, state included, except by Adam
and AdamW. Where the fused op for that has no GPU kernel, the rule is spelt out on the gathered rows.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, final

import numpy as np

from tfengine.arithmetic.plain import Arithmetic
from tfengine.arithmetic.updates import AdamRule, Update, unique_rows
from tfengine.backend import tf
from tfengine.config.keys.settings import OPTIMIZER_FLAGS, UpdateSettings
from tfengine.errors import ConfigError, OptionError, suggest
from tfengine.network.protocol.layer import Param
from tfengine.options import check_range, option_types, parse_options
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True, kw_only=True)
class Optimizer(ABC):
    """An update rule. Its fields are the options of the config key `optimizer`."""

    family: ClassVar[str]
    """The name under which the slots are saved. Optimizers of one family can resume from each other's state."""

    learning_rate_multiplier: float = 1.0
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        check_range(self, *option_types(type(self)), least=0)
        fractions = [name for name in ("beta1", "beta2", "momentum", "decay", "rho") if hasattr(self, name)]
        check_range(self, *fractions, least=0, below=1)

    def slots(self) -> dict[str, float]:
        """Return the names of the state that is kept for each variable, with their initial values."""
        return {}

    def decay_of(self, param: Param) -> float:
        """Return the weight decay of a parameter."""
        return self.weight_decay

    @abstractmethod
    def apply(self, update: Update, arithmetic: Arithmetic) -> Raw:
        """Return the op that applies weight decay to one variable, and updates it and its slots."""


@dataclass(frozen=True, kw_only=True)
class _InPlainOps(Optimizer):
    """An update rule that is the same ops on every back end."""

    def apply(self, update: Update, arithmetic: Arithmetic) -> Raw:
        gradient = update.gradient.computed()
        with update.after_decay(gradient):
            return self._step(update, gradient)

    @abstractmethod
    def _step(self, update: Update, gradient: Raw) -> Raw:
        """Return the op that updates one variable and its slots by the computed `gradient`."""


def _apply_fused_op(op: str, update: Update, gradient: Raw, **arguments: Any) -> Raw:
    """Call TensorFlow's `ResourceApply<op>`, or `ResourceSparseApply<op>` for a sparse gradient."""
    arguments |= {"var": update.variable, "lr": update.rate, **update.slots}
    if not isinstance(gradient, tf.IndexedSlices):
        return getattr(tf.raw_ops, f"ResourceApply{op}")(grad=gradient, **arguments)
    rows, values = unique_rows(gradient)
    return getattr(tf.raw_ops, f"ResourceSparseApply{op}")(grad=values, indices=rows, **arguments)


class _SparseUpdate:
    """Gathers the summed `gradient` and the `slots` of the rows that were read, and scatters their new values."""

    def __init__(self, update: Update, gradient: Raw) -> None:
        self._update = update
        self._rows, self.gradient = unique_rows(gradient)
        self.slots = {
            name: tf.raw_ops.ResourceGather(resource=handle, indices=self._rows, dtype=tf.float32)
            for name, handle in update.slots.items()
        }

    def write(self, step: Raw, **slots: Raw) -> Raw:
        """Subtract `step` from the variable's rows, and replace those of the slots."""
        writes = [
            tf.raw_ops.ResourceScatterUpdate(resource=self._update.slots[name], indices=self._rows, updates=value)
            for name, value in slots.items()
        ]
        move = tf.raw_ops.ResourceScatterSub(resource=self._update.variable, indices=self._rows, updates=step)
        return tf.group(move, writes)


@final
@dataclass(frozen=True, kw_only=True)
class GradientDescent(_InPlainOps):
    """Stochastic gradient descent, with optional momentum."""

    family = "momentum"

    momentum: float = 0.0
    use_nesterov: bool = False

    def slots(self) -> dict[str, float]:
        return {"accum": 0.0} if self.momentum else {}

    def _step(self, update: Update, gradient: Raw) -> Raw:
        if isinstance(gradient, tf.IndexedSlices):
            return self._sparse(_SparseUpdate(update, gradient), update.rate)
        if self.momentum:
            return _apply_fused_op("Momentum", update, gradient, momentum=self.momentum, use_nesterov=self.use_nesterov)
        return tf.raw_ops.ResourceApplyGradientDescent(var=update.variable, alpha=update.rate, delta=gradient)

    def _sparse(self, rows: _SparseUpdate, rate: Raw) -> Raw:
        if not self.momentum:
            return rows.write(rows.gradient * rate)
        accum = rows.slots["accum"] * self.momentum + rows.gradient
        step = rows.gradient * rate + accum * self.momentum * rate if self.use_nesterov else accum * rate
        return rows.write(step, accum=accum)


@dataclass(frozen=True, kw_only=True)
class _AdamFamily(Optimizer):
    """The options and slots that Adam and Nadam share."""

    family = "adam"

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float

    def slots(self) -> dict[str, float]:
        return {"m": 0.0, "v": 0.0}


@final
@dataclass(frozen=True, kw_only=True)
class Adam(_AdamFamily):
    def apply(self, update: Update, arithmetic: Arithmetic) -> Raw:
        return arithmetic.adam(update, AdamRule(self.beta1, self.beta2, self.epsilon))


@final
@dataclass(frozen=True, kw_only=True)
class AdamW(_AdamFamily):
    """Adam with decoupled weight decay, with PyTorch's defaults and its place for epsilon."""

    epsilon: float = 1e-8
    weight_decay: float = 0.01
    decay_biases_and_norms: bool = False

    def decay_of(self, param: Param) -> float:
        # Batch norm may store its vectors with further axes of size 1. Unlike a matrix, they start from a constant.
        is_padded_vector = sum(size > 1 for size in param.shape) < 2 and isinstance(param.initializer, int | float)
        is_bias_or_norm = len(param.shape) < 2 or is_padded_vector
        return 0.0 if is_bias_or_norm and not self.decay_biases_and_norms else self.weight_decay

    def apply(self, update: Update, arithmetic: Arithmetic) -> Raw:
        return arithmetic.adam(update, AdamRule(self.beta1, self.beta2, self.epsilon, epsilon_follows_correction=True))


@final
@dataclass(frozen=True, kw_only=True)
class Nadam(_AdamFamily):
    """Adam with Nesterov momentum."""

    def apply(self, update: Update, arithmetic: Arithmetic) -> Raw:
        return arithmetic.adam(update, AdamRule(self.beta1, self.beta2, self.epsilon, nesterov=True))


@final
@dataclass(frozen=True, kw_only=True)
class RmsProp(_InPlainOps):
    family = "rmsprop"

    decay: float = 0.9
    momentum: float = 0.0
    epsilon: float
    centered: bool = False

    def slots(self) -> dict[str, float]:
        slots = {"ms": 1.0, "mom": 0.0}
        if self.centered:
            slots["mg"] = 0.0
        return slots

    def _step(self, update: Update, gradient: Raw) -> Raw:
        if isinstance(gradient, tf.IndexedSlices):
            return self._sparse(_SparseUpdate(update, gradient), update.rate)
        op = "CenteredRMSProp" if self.centered else "RMSProp"
        return _apply_fused_op(op, update, gradient, rho=self.decay, momentum=self.momentum, epsilon=self.epsilon)

    def _sparse(self, rows: _SparseUpdate, rate: Raw) -> Raw:
        share = 1 - np.float32(self.decay)  # rounded as in the fused op
        means = {"ms": rows.slots["ms"] * self.decay + tf.square(rows.gradient) * share}
        variance = means["ms"] + self.epsilon
        if self.centered:
            means["mg"] = rows.slots["mg"] * self.decay + rows.gradient * share
            variance -= tf.square(means["mg"])
        step = rows.slots["mom"] * self.momentum + tf.math.rsqrt(variance) * rate * rows.gradient
        return rows.write(step, mom=step, **means)


@final
@dataclass(frozen=True, kw_only=True)
class Adagrad(_InPlainOps):
    family = "adagrad"

    initial_accumulator_value: float = 0.1

    def slots(self) -> dict[str, float]:
        return {"accum": self.initial_accumulator_value}

    def _step(self, update: Update, gradient: Raw) -> Raw:
        return _apply_fused_op("Adagrad", update, gradient)


@final
@dataclass(frozen=True, kw_only=True)
class Adadelta(_InPlainOps):
    family = "adadelta"

    rho: float = 0.95
    epsilon: float

    def slots(self) -> dict[str, float]:
        return {"accum": 0.0, "accum_update": 0.0}

    def _step(self, update: Update, gradient: Raw) -> Raw:
        return _apply_fused_op("Adadelta", update, gradient, rho=self.rho, epsilon=self.epsilon)


OPTIMIZERS: dict[str, type[Optimizer]] = {
    **dict.fromkeys(["sgd", "gradientdescent", "momentum"], GradientDescent),
    **{"adam": Adam, "adamw": AdamW, "nadam": Nadam, "rmsprop": RmsProp, "adagrad": Adagrad, "adadelta": Adadelta},
}


def choose_optimizer(settings: UpdateSettings, behavior_version: int) -> Optimizer:
    """Return the optimizer of the key `optimizer`, or else that of the first older flag that is set, such as `adam`."""
    flag = next((name for name in OPTIMIZER_FLAGS if getattr(settings, name)), None)
    options: dict[str, Any]
    if settings.optimizer:
        options = {"class": settings.optimizer} if isinstance(settings.optimizer, str) else dict(settings.optimizer)
    elif behavior_version >= 2 and (flag or settings.momentum):
        name = flag or "momentum"
        raise ConfigError(f'key "{name}": from behavior_version 2 on, write optimizer = {{"class": "{name}"}}.')
    else:
        options = {"class": flag or "sgd"}
        if flag == "rmsprop" and isinstance(settings.rmsprop, float):
            options["decay"] = settings.rmsprop
    name = str(options.pop("class", "")).lower().removesuffix("optimizer")
    try:
        if name not in OPTIMIZERS:
            raise OptionError("class", f'"{name}" is unknown or unsupported. {suggest(name, OPTIMIZERS)}')
        takes = option_types(OPTIMIZERS[name])
        if settings.momentum and "momentum" not in takes:
            raise ConfigError(f'key "momentum": the optimizer "{name}" has none. Remove the key.')
        inherited = {"epsilon": settings.optimizer_epsilon, "momentum": settings.momentum}
        if name == "adamw" and settings.optimizer_epsilon == UpdateSettings.optimizer_epsilon:  # it has its own default
            del inherited["epsilon"]
        return parse_options(OPTIMIZERS[name], {key: inherited[key] for key in inherited if key in takes} | options)
    except OptionError as error:
        raise ConfigError(f'key "optimizer", {error}') from None
