"""Take variables from the config's `pretrained_model`, and check that the network still fits it."""

import logging
import math
from collections.abc import Collection

from tfengine.checkpoints.names import Start
from tfengine.checkpoints.weights.source import Shapes
from tfengine.config.keys.settings import Settings
from tfengine.errors import CheckpointError, ConfigError
from tfengine.network.plan.planning import NetworkPlan
from tfengine.tensor.tensor import Arrays

log = logging.getLogger(__name__)
_KEY = 'key "pretrained_model"'


def pretrained_variables(settings: Settings) -> Collection[str]:
    """Return the names of the variables that a checkpoint may lack, since the pretrained model has them."""
    model = settings.checkpoints.pretrained_model
    return model.variables if model else ()


def pretrained_values(plan: NetworkPlan, settings: Settings, start: Start, given: Collection[str]) -> Arrays:
    """Read the variables that the pretrained model has, apart from those `given` by other sources."""
    model = settings.checkpoints.pretrained_model
    if not model or not (names := supplied_variables(plan, settings, start, given)):
        return {}
    # Reading an array takes temporary copies. Those of the largest are made while little else is in memory.
    names.sort(key=lambda name: math.prod(model.weights.shapes[name]), reverse=True)
    arrays = {name: model.weights.read(name) for name in names}
    log.info(f"loaded {len(arrays)} variables from {model.weights.location}")
    if not start.prefix and settings.data.train and not _is_training(settings):
        log.warning(f"there is no checkpoint in {settings.checkpoints.model}.NNN, so the model is not fine-tuned")
    return arrays


def supplied_variables(plan: NetworkPlan, settings: Settings, start: Start, given: Collection[str]) -> list[str]:
    """Return the variables that `pretrained_values` reads, or raise an error if the network does not fit the model."""
    model = settings.checkpoints.pretrained_model
    assert model
    shapes = {name: tuple(variable.param.shape) for name, variable in plan.variables.items() if name not in given}
    stored = model.weights.shapes if shapes.keys() & model.variables else {}
    if _is_training(settings) and not start.prefix:
        _refuse_unused(stored.keys() - plan.variables.keys())
    _check_shapes(shapes, stored)
    missing = sorted(name for name in shapes.keys() - stored.keys() if not _has_own_source(plan, name))
    if start.prefix and (lost := [name for name in missing if name in model.variables]):
        raise CheckpointError(f'{start.prefix}: lacks "{lost[0]}". Use the network that it was trained with.')
    if missing and not (start.prefix or _is_training(settings) or settings.checkpoints.allow_random_model_init):
        raise CheckpointError(
            f"there is no checkpoint in {settings.checkpoints.model}.NNN, and the pretrained model has no "
            f'"{missing[0]}". Train first, or name a checkpoint with ++load PATH.'
        )
    return [name for name in shapes if name in stored]


def _has_own_source(plan: NetworkPlan, name: str) -> bool:
    """Return whether a variable needs no checkpoint: it is optional, or its sub-network has `load_on_init`."""
    variable = plan.variables[name]
    return variable.param.is_optional or bool(plan.layers[variable.layer].parsed.variables.pretrained)


def _is_training(settings: Settings) -> bool:
    return settings.run.task in ("train", "initialize_model")


def _refuse_unused(unused: Collection[str]) -> None:
    """Raise for weights without a variable. A layer that was renamed would otherwise start from random values."""
    if unused:
        more = f" and {len(unused) - 1} more" if len(unused) > 1 else ""
        raise ConfigError(
            f'{_KEY}: has "{min(unused)}"{more}, which the network does not use. Keep the names of its layers, or list '
            f'those that you have removed, as in load(..., without=["{min(unused).rpartition("/")[0]}"]).'
        )


def _check_shapes(shapes: Shapes, stored: Shapes) -> None:
    for name, shape in shapes.items():
        if stored.get(name, shape) != shape:
            layer = name.rpartition("/")[0]
            raise ConfigError(
                f'{_KEY}: has "{name}" in the shape {list(stored[name])}, but the network in {list(shape)}. Restore '
                f'the size of the layer or vocabulary, or train it anew with load(..., without=["{layer}"]).'
            )
