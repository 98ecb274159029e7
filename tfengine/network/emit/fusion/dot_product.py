"""Compute a `DotProductAttention` with `Arithmetic.attention`."""

import math
from dataclasses import dataclass

from tfengine.arithmetic.attention import AttentionDropout, AttentionInputs
from tfengine.arithmetic.invariants import beside_inputs
from tfengine.backend import tf
from tfengine.network.emit.fusion.operands import Operand, lengths_by_row, renamed
from tfengine.network.emit.layer_inputs import dropout_axes, dropout_seed
from tfengine.network.emit.values import Values
from tfengine.network.plan.fusion import DotProductAttention
from tfengine.network.protocol.alignment import match_axes
from tfengine.network.protocol.layout import arrange
from tfengine.tensor import Dim, batch_dim
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True, kw_only=True)
class _Layout:
    """The operands, with the Dims of the attention weights, and the role of each axis that is longer than 1."""

    queries: Operand
    keys: Operand
    values: Operand
    output_dims: tuple[Dim, ...]
    key_dim: Dim
    key_features: list[Dim]

    @property
    def shared(self) -> list[Dim]:
        return [dim for dim in self.keys.long_dims if dim not in (self.key_dim, *self.key_features)]

    @property
    def rows(self) -> list[Dim]:
        return [dim for dim in self.shared if not dim.is_static()]

    @property
    def heads(self) -> list[Dim]:
        return [dim for dim in self.shared if dim.is_static()]

    @property
    def query_dims(self) -> list[Dim]:
        """The axes that only the queries have, such as steps or a beam. The keys are not copied for them."""
        return [dim for dim in self.queries.long_dims if dim not in (*self.shared, *self.key_features)]

    @property
    def value_features(self) -> list[Dim]:
        return [dim for dim in self.values.long_dims if dim not in (*self.shared, self.key_dim)]

    def groups(self, *last: list[Dim]) -> list[list[Dim]]:
        """Return the rows, each as a group of its own, and then the groups `last`."""
        return [*([dim] for dim in self.rows), *last]

    @property
    def score_groups(self) -> list[list[Dim]]:
        """[..., H, Q, K]"""
        return self.groups(self.heads, self.query_dims, [self.key_dim])

    def fits(self) -> bool:
        """Whether the operands have the axes that the back end takes, so that none has to be broadcast."""
        return (
            batch_dim in self.rows
            and self.key_dim not in self.queries.dims
            and {*self.shared, *self.key_features} <= set(self.queries.dims)
            and {*self.shared, self.key_dim} <= set(self.values.dims)
            and all(dim.is_static() for dim in (*self.key_features, *self.value_features))
            and set(self.value_features).isdisjoint(self.query_dims)
            and {dim for dim in self.output_dims if dim.size != 1}
            == {*self.shared, *self.query_dims, *self.value_features}
        )


def emit_dot_product_attention(fusion: DotProductAttention, values: Values) -> Raw | None:
    """Return the value of the fusion's last layer, or None if the layers have to compute it themselves."""
    build = values.build
    if build.training and build.depth:  # the layers defer the gradients of the keys and values, which is faster
        return None
    layout = _find_layout(fusion, values)
    biases = _biases(fusion, layout, values) if layout else None
    mask_axes = _dropout_axes(fusion, values)
    if layout is None or biases is None or (mask_axes is not None and fusion.key_dim not in mask_axes):
        return None
    key_dim, heads, key_lengths = fusion.key_dim, layout.heads, None
    inputs = AttentionInputs(
        layout.queries.grouped(layout.groups(layout.query_dims, heads, layout.key_features)),
        layout.keys.grouped(layout.groups([key_dim], heads, layout.key_features)),
        layout.values.grouped(layout.groups([key_dim], heads, layout.value_features)),
    )
    if key_dim.is_dynamic():
        key_lengths = lengths_by_row(build.scope.lengths(key_dim), layout.keys, layout.rows)
    output = build.arithmetic.attention(
        inputs,
        scale=fusion.scale,
        key_lengths=key_lengths,
        bias=sum(biases[1:], biases[0]) if biases else None,
        dropout=_dropout(fusion.dropout, mask_axes, layout, values) if fusion.dropout and mask_axes else None,
    ).output
    if key_lengths is not None:  # without keys, it would be the padding's mean
        output *= beside_inputs(lambda lengths: tf.cast(lengths > 0, tf.float32)[..., None, None], key_lengths)
    units = [dim for dim in layout.output_dims if dim.size == 1]
    dims = [*layout.rows, *layout.query_dims, *heads, *layout.value_features, *units]
    return arrange(tf.reshape(output, list(map(build.scope.size, dims))), dims, layout.output_dims)


def _find_layout(fusion: DotProductAttention, values: Values) -> _Layout | None:
    first, last, key_dim = values.calls[fusion.chain[0]], values.calls[fusion.chain[-1]], fusion.key_dim
    (left, right), scores = fusion.scores
    operands = [renamed(first.inputs[left], {}), renamed(first.inputs[right], scores.pairs)]
    keys, queries = operands if key_dim in first.inputs[left].dims else reversed(operands)

    (left, right), weighted_sum = fusion.weighted_sum
    if left == fusion.chain[-2]:
        names, output = weighted_sum.pairs, renamed(last.output, {})
        summed, sequence = list(weighted_sum.summed), renamed(last.inputs[right], names)
    else:
        names = {ours: theirs for theirs, ours in weighted_sum.pairs.items()}
        output, sequence = renamed(last.output, names), renamed(last.inputs[left], names)
        summed = [names.get(dim, dim) for dim in weighted_sum.summed]
    if not (keys and queries and sequence and output) or summed != [key_dim] or key_dim not in keys.dims:
        return None
    layout = _Layout(
        queries=queries,
        keys=keys,
        values=sequence,
        output_dims=output.dims,
        key_dim=key_dim,
        key_features=list(scores.summed),
    )
    return layout if layout.fits() else None


def _biases(fusion: DotProductAttention, layout: _Layout, values: Values) -> list[Raw] | None:
    """Return the scaled biases, each of which broadcasts to [..., H, Q, K]. None if one cannot be made to."""
    biases, groups = [], layout.score_groups
    for added_in, term, factor in fusion.biases:
        call = values.calls[added_in]
        pairs = match_axes(call.inputs[term], call.output, named_by_size=True)
        bias = renamed(call.inputs[term], {own: other for own, other in pairs.items() if own.size != 1})
        if bias is None:
            return None
        spanned = [dim for group in groups if not set(group).isdisjoint(bias.dims) for dim in group]
        if set(spanned) != set(bias.long_dims):
            return None
        biases.append(bias.grouped(groups) if factor == 1 else bias.grouped(groups) * factor)
    return biases


def _dropout_axes(fusion: DotProductAttention, values: Values) -> tuple[Dim, ...] | None:
    """Return the axes along which the mask of the weights varies, or None if they get no dropout."""
    if not fusion.dropout:
        return None
    node, weights = values.plan.layers[fusion.dropout], values.calls[fusion.dropout].output
    return dropout_axes(node, weights.without(node.output.dims).dims, values.build)


def _dropout(path: str, axes: tuple[Dim, ...], layout: _Layout, values: Values) -> AttentionDropout:
    """Return the dropout with the very mask that the layer `path` draws. A softmax has put the keys' axis last."""
    node, dims, size_of = values.plan.layers[path], values.calls[path].output.dims[:-1], values.build.scope.size
    rate = node.parsed.input_options.dropout
    assert node.input and rate
    shape = [size_of(dim) if dim in axes else 1 for dim in dims]
    rows = tf.broadcast_to(tf.reshape(tf.range(math.prod(shape)), shape), list(map(size_of, dims)))
    seed = dropout_seed(node.input, rate, axes, values.build)
    return AttentionDropout(rate, seed, Operand(rows, dims).grouped(layout.score_groups[:-1]))
