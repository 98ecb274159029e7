"""Tell from its ops whether users' code treats each frame of each sequence independently.

The batch axis and the dynamic axes are those whose size TensorFlow does not know. So code is local if each of its ops
works only along axes of known size. An op that is not listed here counts as not local.
"""

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tfengine.backend import tf
from tfengine.network.protocol.padding import PADDING_SAFE_SCOPE
from tfengine.tensor.tensor import Raw


class Locality(enum.IntEnum):
    """How far code reaches beyond a single frame, from the least to the most."""

    FINITE = 0
    """Frames are independent, and values and gradients are finite on any padding."""
    SINGULAR = 1
    """Frames are independent, but padding may give inf or NaN, as in a logarithm or a division."""
    NONLOCAL = 2
    """It may read other frames, other sequences or the padded size."""


_FILLS = {
    *("Fill", "BroadcastTo", "RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal"),
    *("StatelessRandomUniform", "StatelessRandomUniformInt", "StatelessRandomNormal", "StatelessTruncatedNormal"),
}
_FINITE = _FILLS | {
    *("Placeholder", "Identity", "IdentityN", "StopGradient", "EnsureShape", "CheckNumerics", "Cast", "OneHot"),
    *("Transpose", "ExpandDims", "Squeeze", "Pack", "ZerosLike", "OnesLike", "Select", "SelectV2", "ClipByValue"),
    *("Add", "AddV2", "AddN", "BiasAdd", "Sub", "Mul", "Neg", "Abs", "Sign", "Square", "SquaredDifference"),
    *("Maximum", "Minimum", "Floor", "Ceil", "Round", "Sin", "Cos", "Erf", "Tanh", "Sigmoid", "DivNoNan"),
    *("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign", "Erfc", "ComplexAbs", "Real", "Imag"),
    *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "IsNan", "IsFinite", "IsInf"),
    *("LogicalAnd", "LogicalOr", "LogicalNot"),
}
_DIVISIONS = {"RealDiv", "Div", "FloorDiv", "FloorMod"}
_SINGULAR = _DIVISIONS | {"Log", "Log1p", "Exp", "Expm1", "Sqrt", "Rsqrt", "Pow", "Reciprocal", "Tan", "Atanh"}


def locality(ops: Iterable[Any]) -> Locality:
    """Return the locality of the code that made these ops."""
    unmarked = [op for op in ops if f"/{PADDING_SAFE_SCOPE}" not in f"/{op.name}"]
    return max(map(_op_locality, unmarked), default=Locality.FINITE)


def keeps_frames_apart(ops: Sequence[Any], lengths: Iterable[Raw]) -> bool:
    """Return whether the ops give the same result on concatenated sequences, which have other `lengths`."""
    if any(raw.consumers() for raw in lengths):
        return False
    return all(_op_locality(op) is not Locality.NONLOCAL for op in ops)


def _op_locality(op: Any) -> Locality:
    if op.type in _FINITE or all(map(_is_static, [*op.inputs, *op.outputs])):
        return Locality.FINITE
    if op.type in _SINGULAR:
        return Locality.FINITE if op.type in _DIVISIONS and _is_static(op.inputs[1]) else Locality.SINGULAR
    has_ranks = all(raw.shape.rank is not None for raw in [*op.inputs, *op.outputs])
    return Locality.FINITE if has_ranks and op.type in _RULES and _RULES[op.type](op) else Locality.NONLOCAL


def _is_static(raw: Raw) -> bool:
    return raw.shape.is_fully_defined()


def _are_static(raw: Raw, axes: Any) -> bool:
    """Return whether these axes of `raw` have static sizes. `axes` is one or several, as numbers or as a tensor."""
    axes = tf.get_static_value(axes)
    return axes is not None and all(raw.shape[axis] is not None for axis in np.ravel(axes))


def _changes_static_axes(op: Any, unchanged: int) -> bool:
    """Return whether an op changes only static axes. Its second input has an amount for each axis, as in a `Tile`."""
    amounts = tf.get_static_value(op.inputs[1])
    return amounts is not None and _are_static(op.inputs[0], np.nonzero(amounts != unchanged)[0])


def _is_only_used_as_shape(shape: Raw) -> bool:
    """Return whether a padded size is used only as the shape of a result, and never as a number."""
    for op in shape.consumers():
        if op.type in ("BroadcastTo", "Reshape"):
            is_shape = op.inputs[1] is shape
        elif op.type in _FILLS:
            is_shape = op.inputs[0] is shape
        else:
            is_shape = op.type in ("StridedSlice", "Pack", "ConcatV2") and _is_only_used_as_shape(op.outputs[0])
        if not is_shape:
            return False
    return True


def _reshapes_static_axes(op: Any) -> bool:
    """Return whether a `Reshape` leaves the dynamic axes, which have to come first, as they are."""
    before, after = op.inputs[0].shape.as_list(), op.outputs[0].shape.as_list()
    leading = before.count(None)
    are_leading = after.count(None) == leading and before[:leading] == after[:leading] == [None] * leading
    return are_leading and np.prod(before[leading:]) == np.prod(after[leading:])


def _slices_static_axes(op: Any) -> bool:
    """Return whether a `StridedSlice` takes all of each dynamic axis."""
    x, strides = op.inputs[0], tf.get_static_value(op.inputs[3])
    if strides is None:
        return False

    def has_flag(mask: str, index: int) -> bool:
        return bool(op.get_attr(mask) & (1 << index))

    entries = [index for index in range(len(strides)) if not has_flag("new_axis_mask", index)]
    skipped_axes = 0
    for position, index in enumerate(entries):
        if has_flag("ellipsis_mask", index):
            skipped_axes = x.shape.rank - len(entries)
            continue
        takes_whole_axis = has_flag("begin_mask", index) and has_flag("end_mask", index) and strides[index] == 1
        if not takes_whole_axis and x.shape[position + skipped_axes] is None:
            return False
    return True


def _sums_static_axes(op: Any) -> bool:
    """Return whether an `Einsum` keeps each dynamic axis, rather than summing over it or taking a diagonal."""
    operands, _, result = op.get_attr("equation").decode().replace("...", ".").partition("->")
    for letters, raw in zip(operands.split(","), op.inputs, strict=True):
        head, _, tail = letters.partition(".")
        sizes = raw.shape.as_list()
        named = [*zip(head, sizes, strict=False), *zip(reversed(tail), reversed(sizes), strict=False)]
        if any(size is None and (letter not in result or letters.count(letter) > 1) for letter, size in named):
            return False
    return True


def _rules_for_axis_input(position: int, names: Sequence[str]) -> dict[str, Callable[[Any], bool]]:
    """Return rules for ops whose input at `position` names the axes of their first input that they work along."""
    return dict.fromkeys(names, lambda op: _are_static(op.inputs[0], op.inputs[position]))


_RULES: dict[str, Callable[[Any], bool]] = {
    **_rules_for_axis_input(
        1, ["Sum", "Mean", "Max", "Min", "Prod", "Any", "All", "ArgMax", "ArgMin", "Cumsum", "ReverseV2"]
    ),
    **_rules_for_axis_input(2, ["SplitV", "GatherV2"]),
    **dict.fromkeys(["Softmax", "LogSoftmax", "TopKV2"], lambda op: _are_static(op.inputs[0], -1)),
    **dict.fromkeys(["MatMul", "BatchMatMulV2"], lambda op: _are_static(op.inputs[1], [-2, -1])),
    **dict.fromkeys(["Pad", "PadV2"], lambda op: _changes_static_axes(op, 0)),
    "Tile": lambda op: _changes_static_axes(op, 1),
    "Split": lambda op: _are_static(op.inputs[1], op.inputs[0]),
    "Unpack": lambda op: _are_static(op.inputs[0], op.get_attr("axis")),
    "ConcatV2": lambda op: _are_static(op.outputs[0], op.inputs[-1]),
    "Shape": lambda op: _is_only_used_as_shape(op.outputs[0]),
    "Reshape": _reshapes_static_axes,
    "StridedSlice": _slices_static_axes,
    "Einsum": _sums_static_axes,
}
