"""The moments and the affine map of batch norm and of norms over time, and RMS norm."""

import math
from collections.abc import Sequence
from typing import Any

from tfengine.arithmetic.native_ops.graph import add_op, dense_gradient, gradient_of, row_mask
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


def row_axes(x: Raw, axes: Sequence[int]) -> range | None:
    """Return `axes` as a range if the kernels can reduce over them: they are adjacent, and several columns follow."""
    rows = range(min(axes, default=0), max(axes, default=-1) + 1)
    columns = x.shape[rows.stop :]
    if x.dtype != tf.float32 or not rows or not columns.is_fully_defined() or math.prod(columns) < 2:
        return None
    return rows if all(axis in axes or x.shape[axis] == 1 for axis in rows) else None


def moments(x: Raw, rows: range, mask: Raw | None) -> tuple[Raw, Raw]:
    """The kernel for `Arithmetic.moments`, over the `row_axes`."""
    if mask is not None:
        mask = tf.broadcast_to(mask, tf.concat([tf.shape(x)[: rows.stop], [1] * (len(x.shape) - rows.stop)], 0))
    shape = _statistics_shape(x, rows)
    mean, variance, _ = add_op("Moments", [x, row_mask(mask)], [shape] * 3, [rows.start, rows.stop])
    return mean, variance


@gradient_of("Moments")
def _moments_gradient(op: Any, d_mean: Raw, d_variance: Raw, _: Raw) -> list[Raw | None]:
    (x, mask), (mean, _, count) = op.inputs, op.outputs
    share = 1 / tf.maximum(count, 1)
    inputs = [x, mean, 2 * share * dense_gradient(d_variance, mean), share * dense_gradient(d_mean, mean), mask]
    return [*add_op("MomentsGradient", inputs, [x.shape], op.get_attr("options")), None]


def normalize(x: Raw, rows: range, statistics: Sequence[Raw]) -> Raw:
    """The kernel for `Arithmetic.normalize`. `statistics` are the mean, the factor and the shift."""
    shape = _statistics_shape(x, rows)
    if None in shape or any(statistic.shape != shape for statistic in statistics):
        sizes = [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(shape)]
        statistics = [tf.broadcast_to(statistic, sizes) for statistic in statistics]
    return add_op("Normalize", [x, *statistics, row_mask(None)], [x.shape], [rows.start, rows.stop])[0]


@gradient_of("Normalize")
def _normalize_gradient(op: Any, d_y: Raw) -> list[Raw | None]:
    x, mean, factor, *_ = op.inputs
    shapes = [x.shape, mean.shape, mean.shape]
    d_x, d_factor, d_shift = add_op("NormalizeGradient", [x, mean, factor, d_y], shapes, op.get_attr("options"))
    return [d_x, -factor * d_shift, d_factor, d_shift, None]


def _statistics_shape(x: Raw, rows: range) -> list[int | None]:
    return [1 if axis in rows else size for axis, size in enumerate(x.shape)]


def rms_norm(x: Raw, scale: Raw, epsilon: float) -> Raw:
    """The kernel for `Arithmetic.rms_norm`."""
    return add_op("RmsNorm", [x, scale, float(epsilon)], [x.shape])[0]


@gradient_of("RmsNorm")
def _rms_norm_gradient(op: Any, d_y: Raw) -> list[Raw | None]:
    x, scale, _ = op.inputs
    return [*add_op("RmsNormGradient", [*op.inputs, d_y], [x.shape, scale.shape]), None]
