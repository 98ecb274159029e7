"""The options "initial_state" and "state" of a recurrent layer: where each part of its state comes from."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.network.protocol.alignment import match_axes
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.layout import align
from tfengine.tensor import Tensor
from tfengine.tensor.tensor import Raw

StatePart: TypeAlias = float | str
"""A number, a layer's name, `LEARNED`, or one of `KEPT`."""
StateOption: TypeAlias = float | str | Sequence[float | str | None] | Mapping[str, float | str | None] | None

LEARNED = "var"
NEVER_RESET = "keep_over_epoch_no_init"
KEPT = ("keep_over_epoch", NEVER_RESET)
_CONSTANTS: dict[object, float] = {None: 0.0, "zeros": 0.0, "ones": 1.0}


def split_state(option: str, given: StateOption, names: Sequence[str]) -> dict[str, StatePart]:
    """Return what the option gives for each part of the state. A list has the parts in the order of `names`."""
    parts: dict[str, float | str | None] = {}
    if isinstance(given, Mapping):
        parts = dict(given)
    elif isinstance(given, str | float | None):
        if len(names) == 1 or not names_layer(given):
            parts = dict.fromkeys(names, given)
    elif len(given) == len(names):
        parts = dict(zip(names, given, strict=True))
    if set(parts) != set(names):
        raise OptionError(option, f"needs a dict with a layer or a number for each of {', '.join(names)}.")
    if "placeholder" in parts.values():
        raise OptionError(option, '"placeholder" is not supported, as nothing would feed it. Use "keep_over_epoch".')
    return {name: _CONSTANTS.get(parts[name], parts[name] or 0.0) for name in names}


def names_layer(part: float | str | None) -> bool:
    return isinstance(part, str) and part not in (*_CONSTANTS, LEARNED, *KEPT, "placeholder")


def check_never_reset(part: object, ctx: EmitContext) -> None:
    """Refuse a state that would have to outlast a pass over the data. Forwarding and search make only one."""
    if part == NEVER_RESET and ctx.training:
        raise OptionError("initial_state", f'"{NEVER_RESET}" is not supported in training. Use "{KEPT[0]}".')


def is_sequence_for(layer: Tensor, state: Tensor) -> bool:
    """Return whether `layer` has a time axis that `state` lacks. It then gives its last state, not its output."""
    return layer.time_dim is not None and layer.time_dim.is_dynamic() and layer.time_dim not in state.dims


def check_state_layer(option: str, name: str, layer: Tensor, state: Tensor) -> None:
    """Check that the output of `layer` can serve as the part `name` of a state with the axes of `state`."""
    if is_sequence_for(layer, state) and layer.time_dim:
        layer = layer.without([layer.time_dim])
    if layer.dtype != state.dtype or len(match_axes(layer, state, named_by_size=True)) < len(layer.dims):
        sizes = ", ".join(str(dim.size or dim) for dim in state.dims)
        raise OptionError(option, f'"{name}" has to be [{sizes}], found {layer}.')


def state_from_layer(option: str, name: str, state: Tensor, ctx: EmitContext) -> Raw:
    """Return the part `name` from the layer that `option` names for it. It broadcasts to the axes of `state`."""
    if name not in ctx.refs:
        raise OptionError(option, 'names a layer of the same loop. Name one outside, as "base:<name>", or use "state".')
    layer = ctx.refs[name]
    if not is_sequence_for(layer, state):
        return align(layer, state)
    last = list(ctx.reference_states.get(name, {}).values())
    if len(last) != 1:
        remedy = 'Select [B, F] from it, for example with "get_last_hidden_state".'
        raise OptionError(option, f'"{layer.name}" has a time axis, and no state of one part. {remedy}')
    return tf.convert_to_tensor(last[0])
