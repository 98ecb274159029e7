"""Compute a layer's one input from its sources: concatenate them along the feature axis, then apply dropout."""

import functools
import operator
from collections.abc import Sequence

from tfengine.arithmetic.plain import shape_of
from tfengine.backend import tf
from tfengine.network.plan.layer_inputs import feature_dims
from tfengine.network.protocol.build import Build
from tfengine.network.protocol.layout import align
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


def join(sources: Sequence[Tensor], spec: Tensor, build: Build) -> Raw:
    joined = functools.reduce(operator.add, feature_dims(sources))
    parts = []
    for x, feature in zip(sources, feature_dims(sources), strict=True):
        part = align(x.replacing({feature: joined}).with_value(x.raw_tensor), spec)
        sizes = [feature.size if dim == joined else dim.size for dim in spec.dims]
        if any(have == 1 and size != 1 for have, size in zip(part.shape, sizes, strict=True)):
            part = tf.broadcast_to(part, [build.scope.size(feature if dim == joined else dim) for dim in spec.dims])
        parts.append(part)
    return tf.concat(parts, spec.axis(joined))


def drop(x: Tensor, rate: float, dims: Sequence[Dim], build: Build) -> Raw:
    """Layers that read the same sources with the same dropout see the same mask."""
    shape = [size if dim in dims else 1 for dim, size in zip(x.dims, shape_of(x.raw_tensor), strict=True)]
    kept = build.uniform(shape, f"dropout {rate} of {x.name}", by_loop_step=batch_dim in dims) >= rate
    return x.raw_tensor * (tf.cast(kept, x.dtype) / (1 - rate))
