"""Axes that the builder puts in front of a layer's own: the steps of a loop that it has left, or a beam.

A layer is planned without them. Most layers work by Dims and so take them as they come, and what is the same for
all steps or hypotheses, such as an encoder, is broadcast rather than copied.
"""

from collections.abc import Sequence

from tfengine.arithmetic.plain import shape_of
from tfengine.backend import tf
from tfengine.network.emit.beam_search import follow
from tfengine.network.protocol.layout import arrange, broadcast
from tfengine.network.protocol.lengths import LengthScope
from tfengine.network.protocol.logits import move_with_logits
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


def lifted(spec: Tensor, extra: Sequence[Dim]) -> Tensor:
    """`spec` with the extra axes that it lacks in front. They are neither time nor feature."""
    dims = [*(dim for dim in extra if dim not in spec.dims), *spec.dims]
    return spec.with_dims(dims, time_dim=spec.time_dim, feature_dim=spec.feature_dim)


def fold(x: Tensor, beam: Dim, scope: LengthScope, folded_scope: LengthScope) -> Tensor:
    """Make the hypotheses part of the batch axis: all first ones, then all second ones, and so on."""
    own = x.without([beam])
    if batch_dim not in own.dims:
        return x
    position = own.axis(batch_dim)
    apart = [*own.dims[:position], beam, *own.dims[position:]]
    raw = broadcast(x, own.with_dims(apart), scope).raw_tensor
    shape = shape_of(raw)
    merged = [*shape[:position], shape[position] * shape[position + 1], *shape[position + 2 :]]
    raw = move_with_logits(
        raw, lambda value: tf.ensure_shape(tf.reshape(value, merged), own.batch_shape), apart, own.dims
    )
    return folded_scope.bind(own, raw)


def unfold(x: Tensor, beam: Dim, scope: LengthScope) -> Raw:
    """The value of `x` with the beam taken out of the batch axis again, and put first."""
    position, shape = x.axis(batch_dim), shape_of(x.raw_tensor)
    apart = [*x.dims[:position], beam, *x.dims[position:]]
    sizes = [*shape[:position], scope.size(beam), scope.size(batch_dim), *shape[position + 1 :]]
    return arrange(
        move_with_logits(x.raw_tensor, lambda raw: tf.reshape(raw, sizes), x.dims, apart), apart, [beam, *x.dims]
    )


def followed(x: Tensor, beam: Dim, parents: Raw) -> Tensor:
    """`x` reordered so that each hypothesis has the value of its parent. `parents` is [beam, B]."""
    order = sorted(x.dims, key=lambda dim: (dim != beam, dim != batch_dim))
    moved = move_with_logits(arrange(x.raw_tensor, x.dims, order), lambda raw: follow(raw, parents), order, order)
    return x.with_value(arrange(moved, order, x.dims))
