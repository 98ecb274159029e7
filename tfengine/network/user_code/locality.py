"""Tell from its ops whether users' code keeps frames and sequences apart.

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
    FINITE = 0
    """Each frame by itself, with finite values and gradients on any padding."""
    SINGULAR = 1
    """Each frame by itself, but padding may give inf or NaN, as in a logarithm or a division."""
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
    return max((_of_op(op) for op in ops if f"/{PADDING_SAFE_SCOPE}" not in f"/{op.name}"), default=Locality.FINITE)


def keeps_frames_apart(ops: Sequence[Any], lengths: Iterable[Raw]) -> bool:
    """Whether the ops give the same on sequences that are joined end to end, which have other `lengths`."""
    if any(raw.consumers() for raw in lengths):
        return False
    return all(_of_op(op) is not Locality.NONLOCAL for op in ops)


def _of_op(op: Any) -> Locality:
    if op.type in _FINITE or all(map(_is_static, [*op.inputs, *op.outputs])):
        return Locality.FINITE
    if op.type in _SINGULAR:
        return Locality.FINITE if op.type in _DIVISIONS and _is_static(op.inputs[1]) else Locality.SINGULAR
    has_ranks = all(raw.shape.rank is not None for raw in [*op.inputs, *op.outputs])
    return Locality.FINITE if has_ranks and op.type in _RULES and _RULES[op.type](op) else Locality.NONLOCAL


def _is_static(raw: Raw) -> bool:
    return raw.shape.is_fully_defined()


def _are_static(raw: Raw, axes: Any) -> bool:
    """`axes` is one or several, as numbers or as a tensor."""
    axes = tf.get_static_value(axes)
    return axes is not None and all(raw.shape[axis] is not None for axis in np.ravel(axes))


def _changes_static_axes(op: Any, unchanged: int) -> bool:
    """For an op whose second input says, for each axis, what happens to it."""
    amounts = tf.get_static_value(op.inputs[1])
    return amounts is not None and _are_static(op.inputs[0], np.nonzero(amounts != unchanged)[0])


def _only_shapes_results(shape: Raw) -> bool:
    """Whether a padded size serves only as the shape of something, never as a number."""
    return all(
        (op.type in _FILLS and op.inputs[int(op.type == "BroadcastTo")] is shape)
        or (op.type == "Reshape" and op.inputs[1] is shape)
        or (op.type in ("StridedSlice", "Pack", "ConcatV2") and _only_shapes_results(op.outputs[0]))
        for op in shape.consumers()
    )


def _reshapes_static_axes(op: Any) -> bool:
    before, after = op.inputs[0].shape.as_list(), op.outputs[0].shape.as_list()
    leading = before.count(None)
    are_leading = after.count(None) == leading and before[:leading] == after[:leading] == [None] * leading
    return are_leading and np.prod(before[leading:]) == np.prod(after[leading:])


def _slices_static_axes(op: Any) -> bool:
    x, strides = op.inputs[0], tf.get_static_value(op.inputs[3])
    if strides is None:
        return False
    whole, new, ellipsis = op.get_attr("begin_mask") & op.get_attr("end_mask"), op.get_attr("new_axis_mask"), 0
    entries = [index for index in range(len(strides)) if not new >> index & 1]
    for axis, index in enumerate(entries):
        if op.get_attr("ellipsis_mask") >> index & 1:
            ellipsis = x.shape.rank - len(entries)
        elif not (whole >> index & 1 and strides[index] == 1) and x.shape[axis + ellipsis] is None:
            return False
    return True


def _sums_static_axes(op: Any) -> bool:
    factors, _, result = op.get_attr("equation").decode().replace("...", ".").partition("->")
    for letters, raw in zip(factors.split(","), op.inputs, strict=True):
        head, _, tail = letters.partition(".")
        sizes = raw.shape.as_list()
        named = [*zip(head, sizes, strict=False), *zip(reversed(tail), reversed(sizes), strict=False)]
        if any(size is None and (letter not in result or letters.count(letter) > 1) for letter, size in named):
            return False
    return True


def _along(position: int, names: Sequence[str]) -> dict[str, Callable[[Any], bool]]:
    """Rules for ops whose input at `position` gives the axes of their first input that they work along."""
    return dict.fromkeys(names, lambda op: _are_static(op.inputs[0], op.inputs[position]))


_RULES: dict[str, Callable[[Any], bool]] = {
    **_along(1, ["Sum", "Mean", "Max", "Min", "Prod", "Any", "All", "ArgMax", "ArgMin", "Cumsum", "ReverseV2"]),
    **_along(2, ["SplitV", "GatherV2"]),
    **dict.fromkeys(["Softmax", "LogSoftmax", "TopKV2"], lambda op: _are_static(op.inputs[0], -1)),
    **dict.fromkeys(["MatMul", "BatchMatMulV2"], lambda op: _are_static(op.inputs[1], [-2, -1])),
    **dict.fromkeys(["Pad", "PadV2"], lambda op: _changes_static_axes(op, 0)),
    "Tile": lambda op: _changes_static_axes(op, 1),
    "Split": lambda op: _are_static(op.inputs[1], op.inputs[0]),
    "Unpack": lambda op: _are_static(op.inputs[0], op.get_attr("axis")),
    "ConcatV2": lambda op: _are_static(op.outputs[0], op.inputs[-1]),
    "Shape": lambda op: _only_shapes_results(op.outputs[0]),
    "Reshape": _reshapes_static_axes,
    "StridedSlice": _slices_static_axes,
    "Einsum": _sums_static_axes,
}
