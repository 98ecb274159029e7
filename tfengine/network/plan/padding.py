"""Find the layers that need not compute their padding, as no result depends on it.

Without `batch_invariant`, a convolution, say, reads what it finds there. All that feeds it is then computed in full.
"""

import functools
from collections.abc import Mapping, Sequence

from tfengine.backend import tf
from tfengine.network.plan.names import DATA_PREFIX
from tfengine.network.plan.nodes import Node
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.layout import arrange, zero_padding
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


def free_of_padding(nodes: Mapping[str, Node], outputs: Mapping[str, Tensor], *, batch_invariant: bool) -> set[str]:
    """`outputs` describes all nodes and keys of extern_data."""
    if batch_invariant:
        pending = [path for path, node in nodes.items() if _is_unmasked(node)]
    else:
        pending = [path for path, node in nodes.items() if _reads_padding(node, nodes) or mixes_lengths(node, outputs)]
    in_full = set[str]()
    while pending:
        if (path := pending.pop()) in nodes and path not in in_full:
            in_full.add(path)
            node = nodes[path].parsed
            pending += [*node.needs, node.delayed or "", node.target or ""]
    return nodes.keys() - in_full


def _is_unmasked(node: Node) -> bool:
    """With `batch_invariant`, layers mask the padding that they can see, but not a loop's rows that have ended."""
    parsed = node.parsed
    if parsed.loss and parsed.loss.runs_users_code and not parsed.loss.ignores_padding:
        return True
    return bool(parsed.loops) and not all(layer.ignores_padding(plan, node.input) for layer, plan in node.stages)


def _reads_padding(node: Node, nodes: Mapping[str, Node]) -> bool:
    parsed = node.parsed
    if parsed.loss and not parsed.loss.ignores_padding:
        return True
    if parsed.loop:  # a search along a sequence may score a frame of its padding
        return parsed.loop.searches and not parsed.loop.is_open
    if parsed.kind == "step":  # it may be shorter than the loop
        loop = nodes[parsed.extent or ""].parsed.loop
        return not (parsed.sources[0].startswith(DATA_PREFIX) or (loop and loop.driver == parsed.sources[0]))
    return not all(layer.ignores_padding(plan, node.input) for layer, plan in node.stages)


def mixes_lengths(node: Node, outputs: Mapping[str, Tensor]) -> bool:
    """Two axes of different lengths may pair up. Then the padding of the one lies among valid frames of the other."""
    sources = [set(outputs[path].dynamic_dims) for path in node.parsed.sources if path in outputs]
    unshared = set().union(*sources) - set.intersection(*sources) if sources else set()
    return not unshared <= set((node.input or node.output).dims)


def as_if_alone(x: Tensor, dims: Sequence[Dim], ctx: EmitContext) -> Raw:
    """For a layer that reads past the ends of these axes: with `batch_invariant` it finds zeros there."""
    return zero_padding(x, dims) if ctx.batch_invariant else x.raw_tensor


def needed_rows(x: Tensor, dims: Sequence[Dim], ctx: EmitContext) -> Raw | None:
    """On these axes of `x`, where anything depends on the layer's output. None stands for everywhere."""
    if not (ctx.skips_padding and ctx.arithmetic.skips_rows) or x.sparse or batch_dim not in dims:
        return None
    lengths = {dim: x.lengths[dim] for dim in dims if dim in x.lengths}
    running = [ctx.running] if ctx.running and set(ctx.running.dims) <= set(dims) else []
    sources = [*lengths.values(), *(flags.raw_tensor for flags in running)]
    key = (tf.compat.v1.get_default_graph(), *dims, *(raw.ref() for raw in sources))
    if sources and key not in ctx.build.masks:
        sizes = {dim: tf.shape(x.raw_tensor)[x.axis(dim)] for dim in dims}
        masks = [arrange(flags.raw_tensor, flags.dims, dims) for flags in running]
        for dim, length in lengths.items():
            masks.append(arrange(tf.range(sizes[dim]), [dim], dims) < arrange(length, [batch_dim], dims))
        ctx.build.masks[key] = tf.broadcast_to(functools.reduce(tf.logical_and, masks), list(sizes.values()))
    return ctx.build.masks.get(key)
