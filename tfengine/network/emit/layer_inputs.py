"""Compute a layer's one input from its sources: concatenate them along the feature axis, then apply dropout."""

import functools
import operator
from collections.abc import Sequence

from tfengine.backend import tf
from tfengine.network.emit.extra_axes import with_extra_axes
from tfengine.network.emit.values import Values
from tfengine.network.plan.nodes import LayerNode
from tfengine.network.plan.shapes.layer_inputs import dropout_dims, feature_dims
from tfengine.network.protocol.build import Build
from tfengine.network.protocol.layout import align, broadcast
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


def emit_input(node: LayerNode, sources: list[Tensor], extra: Sequence[Dim], values: Values, build: Build) -> Tensor:
    """Return the input of a `Layer`, with the axes `extra` in front.

    Layers with the same sources, such as the two directions of an LSTM, share these ops.
    """
    assert node.input
    options, spec, cache = node.parsed.input_options, with_extra_axes(node.input, extra), values.input_cache
    key = (*(x.raw_tensor.ref() for x in sources), *extra)
    if key not in cache:
        if len(sources) > 1:
            cache[key] = _concatenate(sources, spec, build)
        else:
            cache[key] = broadcast(sources[0], spec, build.scope).raw_tensor
    x = build.scope.bind(spec, cache[key])
    dims = dropout_axes(node, extra, build)
    if not options.dropout or dims is None:
        return x
    dropout_key = (key, options.dropout, dims)
    if dropout_key not in cache:
        cache[dropout_key] = _dropout(x, options.dropout, dims, build)
    return x.with_value(cache[dropout_key])


def dropout_axes(node: LayerNode, extra: Sequence[Dim], build: Build) -> tuple[Dim, ...] | None:
    """Return the axes along which the dropout mask of a layer's input varies, or None if it gets no dropout."""
    options = node.parsed.input_options
    if not (node.input and options.dropout and (build.training or options.dropout_on_forward)):
        return None
    dims = dropout_dims(node.input, options)
    return (*dims, *extra) if batch_dim in dims else dims  # what differs between sequences differs between steps


def dropout_seed(x: Tensor, rate: float, dims: Sequence[Dim], build: Build) -> Raw:
    """Return the seed of a mask that varies along `dims`. The same sources and rate give the same mask."""
    return build.seed_for(f"dropout {rate} of {x.name}", build.loop_steps if batch_dim in dims else ())


def _concatenate(sources: Sequence[Tensor], spec: Tensor, build: Build) -> Raw:
    """Concatenate the sources along their feature axes, broadcasting each to the other axes of `spec`."""
    features = feature_dims(sources)
    joined = functools.reduce(operator.add, features)
    parts = []
    for x, feature in zip(sources, features, strict=True):
        part = align(x.replacing({feature: joined}).with_value(x.raw_tensor), spec)
        dims = [feature if dim == joined else dim for dim in spec.dims]
        if any(size == 1 and dim.size != 1 for size, dim in zip(part.shape, dims, strict=True)):
            part = tf.broadcast_to(part, [build.scope.size(dim) for dim in dims])
        parts.append(part)
    return tf.concat(parts, spec.axis(joined))


def _dropout(x: Tensor, rate: float, dims: Sequence[Dim], build: Build) -> Raw:
    """Apply dropout with a mask that varies along `dims`."""
    seed = dropout_seed(x, rate, dims, build)
    return build.arithmetic.dropout(x.raw_tensor, rate, seed, [dim in dims for dim in x.dims])
