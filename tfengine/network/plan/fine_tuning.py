"""Apply the keys `frozen_layers` and `lora`: decide which layers are trained, and which weights get adapters."""

import math
from collections.abc import Collection, Iterable

from tfengine.config.keys.fine_tuning import AdapterNames, Lora, Patterns, as_list, matches, selects
from tfengine.config.keys.settings import NetworkSettings
from tfengine.errors import NetworkError, suggest
from tfengine.network.plan.paths import user_path
from tfengine.network.protocol.layer import Param


def is_kept_fixed(settings: NetworkSettings, layer: str) -> bool:
    """Return whether the keys keep a layer's own parameters from being trained."""
    lora, path = settings.lora_options, user_path(layer)
    return selects(settings.frozen_layers, path) or (lora is not None and not selects(lora.also_train, path))


def gets_adapter(settings: NetworkSettings, layer: str, param: Param, *, is_trainable: bool) -> bool:
    """Return whether LoRA adapts a parameter. `is_trainable` is the layer's own option.

    A frozen layer is adapted only if "layers" names it.
    """
    lora, path = settings.lora_options, user_path(layer)
    if lora is None or param.input_axis is None or selects(lora.also_train, path):
        return False
    if lora.layers is not None:
        return selects(lora.layers, path)
    return is_trainable and not selects(settings.frozen_layers, path)


def adapter_params(weight: str, param: Param, lora: Lora) -> dict[str, Param]:
    """Return the parameters of a weight's adapter, by name. The one on the output's side starts at zero."""
    assert param.input_axis is not None
    rows, columns = param.shape
    limit = 1 / math.sqrt(param.shape[param.input_axis])
    uniform = {"class": "random_uniform", "minval": -limit, "maxval": limit}
    names = AdapterNames.of(weight)
    return {
        names.left: Param([rows, lora.rank], 0.0 if param.input_axis else uniform, is_optional=True),
        names.right: Param([lora.rank, columns], uniform if param.input_axis else 0.0, is_optional=True),
        names.scale: Param([], lora.scale, trainable=False, is_optional=True),
    }


def check_patterns(settings: NetworkSettings, owners: Iterable[tuple[str, Param]], *, has_adapters: bool) -> None:
    """Raise for a pattern that matches no layer on which it could act. `owners` has each variable with its layer."""
    params = [(user_path(layer), param) for layer, param in owners]
    layers = dict.fromkeys(layer for layer, _ in params)
    _check_each('key "frozen_layers"', settings.frozen_layers, layers, "parameters of its own")
    if (lora := settings.lora_options) is None:
        return
    matmuls = dict.fromkeys(layer for layer, param in params if param.input_axis is not None)
    _check_each('key "lora", entry "layers"', lora.layers, matmuls, "the weight of a matmul")
    _check_each('key "lora", entry "also_train"', lora.also_train, layers, "parameters of its own")
    if not has_adapters:
        raise NetworkError('key "lora": adapts no weight. Name layers such as those of class "linear" in "layers".')


def _check_each(key: str, patterns: Patterns | None, layers: Collection[str], needed: str) -> None:
    for pattern in as_list(patterns):
        if not any(matches(pattern, layer) for layer in layers):
            hint = suggest(pattern.strip("!*"), layers, most=8) if layers else "Remove it."
            raise NetworkError(f'{key}: "{pattern}" matches no layer that has {needed}. {hint}')
