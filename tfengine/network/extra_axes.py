"""Axes that the builder puts in front of a layer's own: the steps of a loop that it has left, or a beam.

A layer is planned without them. Most layers work by Dims and so take them as they come, and what is the same for
all steps or hypotheses, such as an encoder, is broadcast rather than copied.
"""

from collections.abc import Sequence

from tfengine.arithmetic.plain import shape_of
from tfengine.backend import tf
from tfengine.network.layout import arrange
from tfengine.network.lengths import LengthScope
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


def lifted(spec: Tensor, extra: Sequence[Dim]) -> Tensor:
    """`spec` with the extra axes that it lacks in front. They are neither time nor feature."""
    dims = [*(dim for dim in extra if dim not in spec.dims), *spec.dims]
    return spec.with_dims(dims, time_dim=spec.time_dim, feature_dim=spec.feature_dim)


def spread(x: Tensor, spec: Tensor, scope: LengthScope) -> Tensor:
    """`x` repeated along the axes of `spec` that it lacks."""
    raw = arrange(x.raw_tensor, x.dims, spec.dims)
    if len(spec.dims) > len(x.dims):
        raw = tf.tile(raw, [1 if dim in x.dims else scope.size(dim) for dim in spec.dims])
    return scope.bind(spec, raw)


def fold(x: Tensor, beam: Dim, scope: LengthScope, folded_scope: LengthScope) -> Tensor:
    """Make the hypotheses part of the batch axis: all first ones, then all second ones, and so on."""
    own = x.without([beam])
    if batch_dim not in own.dims:
        return x
    position = own.axis(batch_dim)
    raw = spread(x, own.with_dims([*own.dims[:position], beam, *own.dims[position:]]), scope).raw_tensor
    shape = shape_of(raw)
    merged = [*shape[:position], shape[position] * shape[position + 1], *shape[position + 2 :]]
    return folded_scope.bind(own, tf.ensure_shape(tf.reshape(raw, merged), own.batch_shape))


def unfold(x: Tensor, beam: Dim, scope: LengthScope) -> Raw:
    """The value of `x` with the beam taken out of the batch axis again, and put first."""
    position, shape = x.axis(batch_dim), shape_of(x.raw_tensor)
    raw = tf.reshape(x.raw_tensor, [*shape[:position], scope.size(beam), scope.size(batch_dim), *shape[position + 1 :]])
    return arrange(raw, [*x.dims[:position], beam, *x.dims[position:]], [beam, *x.dims])
