"""Compute `AdditiveEnergies` with `Arithmetic.additive_energies`."""

import functools
from collections.abc import Sequence

from tfengine.arithmetic.additive import AdditiveInputs
from tfengine.backend import tf
from tfengine.network.emit.fusion.operands import Operand, lengths_by_row, renamed
from tfengine.network.emit.values import Values
from tfengine.network.plan.fusion import AdditiveEnergies
from tfengine.network.protocol.alignment import match_axes
from tfengine.network.protocol.layout import arrange
from tfengine.network.protocol.padding import needed_rows
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


def emit_additive_energies(fusion: AdditiveEnergies, values: Values) -> Raw | None:
    """Return the value of the fusion's last layer, or None if the layers have to compute it themselves."""
    node, call = values.plan.layers[fusion.chain[-1]], values.calls[fusion.chain[0]]
    total, output, key_dim = call.output, values.calls[fusion.chain[-1]].output, fusion.key_dim
    assert node.input and node.input.feature_dim and output.feature_dim
    features = node.input.feature_dim
    feedback = _feedback(fusion, total, features, values)
    paths = values.plan.layers[fusion.chain[0]].parsed.sources
    if fusion.feedback and feedback:
        paths = tuple(path for path in paths if path != fusion.feedback[0])
    terms = [term for path in paths if (term := _as_term_of(call.inputs[path], total)) and features in term.dims]
    keys = [term for term in terms if key_dim in term.dims]
    queries = [term for term in terms if key_dim not in term.dims]
    others = total.without([key_dim, features]).dims
    rows = [dim for dim in others if dim in _dims_of(keys)]
    leading = [*(dim for dim in others if dim not in rows), *rows]
    if len(terms) < len(paths) or batch_dim not in rows or not set(leading) <= _dims_of(queries):
        return None

    ctx = values.context(node, skips_padding=node.parsed.path in values.plan.free_of_padding, running=values.running)
    weight, bias = ctx.weight(fusion.projection.weight, transposed=fusion.projection.transposed), fusion.projection.bias
    inputs = AdditiveInputs(
        queries=_sum(queries, [*leading, features]),
        keys=_sum(keys, [*rows, key_dim, features]),
        projection=ctx.once(lambda: tf.transpose(weight.matrix())),
    )
    if fusion.feedback and feedback:
        inputs = _with_feedback(inputs, feedback.arranged([*leading, key_dim, features]), fusion, values)
    key_lengths = None
    if ctx.skips_padding:
        key_lengths = lengths_by_row(ctx.lengths(key_dim), Operand(inputs.keys, (*rows, key_dim, features)), rows)
    needed = needed_rows(ctx.bind(total.with_dims([*leading, features]), inputs.queries), leading, ctx)
    energies = ctx.arithmetic.additive_energies(inputs, key_lengths=key_lengths, needed=needed)
    if bias:
        energies += ctx.params[bias]
    return arrange(energies, [*leading, key_dim, output.feature_dim], output.dims)


def _as_term_of(x: Tensor, total: Tensor) -> Operand | None:
    """Return a source of the sum `total` with the Dims of that sum."""
    return renamed(x, match_axes(x, total, named_by_size=True))


def _dims_of(terms: Sequence[Operand]) -> set[Dim]:
    return {dim for term in terms for dim in term.dims}


def _sum(terms: Sequence[Operand], order: Sequence[Dim]) -> Raw:
    return functools.reduce(tf.add, [term.arranged(order) for term in terms])


def _feedback(fusion: AdditiveEnergies, total: Tensor, features: Dim, values: Values) -> Operand | None:
    """Return the input of the feedback's projection, if it has all axes of the sum. Its channels get `features`."""
    if not fusion.feedback or not values.feeds_directly(fusion.feedback[0], fusion.chain[0]):
        return None
    node, call = values.plan.layers[fusion.feedback[0]], values.calls[fusion.feedback[0]]
    x, term = renamed(call.inputs[node.parsed.sources[0]], {}), _as_term_of(call.output, total)
    if not (x and term and node.input) or set(term.dims) != set(total.dims):
        return None
    names = dict(zip(call.output.dims, term.dims, strict=True))
    if not call.output.feature_dim or names[call.output.feature_dim] != features:
        return None
    return Operand(x.raw, tuple(features if dim == node.input.feature_dim else names[dim] for dim in x.dims))


def _with_feedback(inputs: AdditiveInputs, feedback: Raw, fusion: AdditiveEnergies, values: Values) -> AdditiveInputs:
    assert fusion.feedback
    path, affine = fusion.feedback
    ctx = values.context(values.plan.layers[path])
    queries = inputs.queries + ctx.params[affine.bias] if affine.bias else inputs.queries
    weights = ctx.once(ctx.weight(affine.weight, transposed=affine.transposed).matrix)
    return inputs._replace(queries=queries, feedback=feedback, feedback_weights=weights)
