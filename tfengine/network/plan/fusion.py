"""Find attention that a network spells out in several layers, and that one op of the back end can compute.

A fusion changes no node. All its layers are emitted, but the last one's value is then computed from the inputs of the
others, whose own ops never run. That only pays if nothing else reads them.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tfengine.network.plan.nodes import LayerNode, Node
from tfengine.network.protocol.operations import Affine, Contraction, Fusable, Operation, Scaling, Softmax, Sum
from tfengine.tensor import Dim

_MAX_HEADS = _MAX_CHANNELS = 16
"""Additive attention with more heads, or more channels of feedback, is faster as matmuls."""


class Bias(NamedTuple):
    """The node `term`, which the layer `added_in` adds to the scores, and which is later multiplied by `factor`."""

    added_in: str
    term: str
    factor: float


class Product(NamedTuple):
    """A layer that contracts two nodes."""

    operands: tuple[str, str]
    contraction: Contraction


@dataclass(frozen=True, kw_only=True)
class DotProductAttention:
    """`softmax(scale * queries . keys + biases) . values`"""

    chain: tuple[str, ...]
    """Its layers, from the scores to the weighted sum. Each reads the one before."""
    scores: Product
    weighted_sum: Product
    key_dim: Dim
    scale: float
    biases: tuple[Bias, ...]
    dropout: str | None
    """The layer that applies dropout to the weights."""

    @property
    def layers(self) -> tuple[str, ...]:
        return self.chain


@dataclass(frozen=True, kw_only=True)
class AdditiveEnergies:
    """`tanh(sum of terms) . projection`"""

    chain: tuple[str, ...]
    """Its layers, from the sum to the projection. Each reads the one before."""
    projection: Affine
    key_dim: Dim
    feedback: tuple[str, Affine] | None
    """A term that is itself the projection of a few channels for each key, such as of earlier attention weights."""

    @property
    def layers(self) -> tuple[str, ...]:
        return (self.feedback[0], *self.chain) if self.feedback else self.chain


Fusion = DotProductAttention | AdditiveEnergies


def find_fusions(nodes: Mapping[str, Node], outputs: Collection[str]) -> dict[str, Fusion]:
    """Return the fusions, by the path of their last layer. `outputs` are the nodes that a task reads."""
    graph = _Graph(nodes, outputs)
    found = {path: _dot_product_attention(path, graph) or _additive_energies(path, graph) for path in graph.operations}
    return {path: fusion for path, fusion in found.items() if fusion}


class _Graph:
    """The layers that compute a single operation, and who reads them."""

    def __init__(self, nodes: Mapping[str, Node], outputs: Collection[str]) -> None:
        self.layers = {path: node for path, node in nodes.items() if isinstance(node, LayerNode)}
        self.operations = {path: found for path, node in self.layers.items() if (found := _operation_of(node))}
        self._num_readers = Counter(outputs)
        for path, node in nodes.items():
            self._num_readers.update([*node.parsed.reads, *node.loss_refs.values()])
            if node.loss:
                self._num_readers.update([path, node.target or path])

    def inner(self, path: str) -> Operation | None:
        """Return the operation of a layer that can be inside a fusion, since it has one reader."""
        return self.operations.get(path) if self._num_readers[path] == 1 else None

    def sources(self, path: str) -> tuple[str, ...]:
        return self.layers[path].parsed.sources

    def has_dropout(self, path: str) -> bool:
        return bool(self.layers[path].parsed.input_options.dropout)

    def product(self, path: str, contraction: Contraction) -> Product:
        refs = self.layers[path].parsed.refs
        left, right = map(refs.__getitem__, contraction.references) if contraction.references else self.sources(path)
        return Product((left, right), contraction)


def _operation_of(node: LayerNode) -> Operation | None:
    """Return all that the node computes, besides dropout on its input."""
    concatenates = node.input is not None and len(node.parsed.sources) > 1
    if not isinstance(node.layer, Fusable) or len(node.stages) > 1 or node.parsed.masks or concatenates:
        return None
    if node.output.dtype != "float32" or node.output.dims != node.plan.output.dims:
        return None
    operation = node.layer.operation(node.plan)
    return None if isinstance(operation, Scaling) and len(node.parsed.sources) > 1 else operation


def _dot_product_attention(last: str, graph: _Graph) -> DotProductAttention | None:
    """Follow either operand of a contraction back, through dropout and a softmax, to the scores."""
    contraction = graph.operations[last]
    if not isinstance(contraction, Contraction):
        return None
    weighted_sum = graph.product(last, contraction)
    for path in weighted_sum.operands:
        copies: list[str] = []
        while graph.inner(path) == Scaling(1.0):
            copies.insert(0, path)
            (path,) = graph.sources(path)
        softmax, dropouts = graph.inner(path), list(filter(graph.has_dropout, copies))
        if not isinstance(softmax, Softmax) or graph.has_dropout(path) or len(dropouts) > 1:
            continue
        if scores := _scores(graph.sources(path)[0], softmax.factor, graph):
            return DotProductAttention(
                chain=(*scores.chain, path, *copies, last),
                scores=scores.product,
                weighted_sum=weighted_sum,
                key_dim=softmax.axis,
                scale=scores.scale,
                biases=scores.biases,
                dropout=next(iter(dropouts), None),
            )
    return None


class _Scores(NamedTuple):
    chain: tuple[str, ...]
    product: Product
    scale: float
    biases: tuple[Bias, ...]


def _scores(path: str, factor: float, graph: _Graph) -> _Scores | None:
    """Return `factor` times the layer `path` as a scaled contraction plus biases, if it is one."""
    operation = graph.inner(path)
    if operation is None or graph.has_dropout(path):
        return None
    if isinstance(operation, Contraction):
        return _Scores((path,), graph.product(path, operation), factor, ())
    if isinstance(operation, Scaling):
        factor *= operation.factor
    elif operation != Sum():
        return None
    for source in graph.sources(path):
        found = _scores(source, factor, graph)
        if found and set(graph.layers[source].output.dims) == set(graph.layers[path].output.dims):
            biases = [Bias(path, term, factor) for term in graph.sources(path) if term != source]
            return found._replace(chain=(*found.chain, path), biases=(*found.biases, *biases))
    return None


def _additive_energies(last: str, graph: _Graph) -> AdditiveEnergies | None:
    """Follow a narrow projection back, through a tanh, to a sum that has a dynamic axis."""
    projection, node = graph.operations[last], graph.layers[last]
    if not isinstance(projection, Affine) or (node.output.dim or 0) > _MAX_HEADS or not node.output.dynamic_dims:
        return None
    chain = [*graph.sources(last), last]
    if graph.inner(chain[0]) != Sum("tanh"):
        return None
    if len(graph.sources(chain[0])) == 1:  # the activation is a layer of its own
        chain.insert(0, *graph.sources(chain[0]))
        if graph.inner(chain[0]) != Sum():
            return None
    if any(map(graph.has_dropout, chain)):
        return None
    return AdditiveEnergies(
        chain=tuple(chain),
        projection=projection,
        key_dim=node.output.dynamic_dims[-1],
        feedback=_feedback(graph.sources(chain[0]), node.output.dynamic_dims[-1], graph),
    )


def _feedback(terms: Collection[str], key_dim: Dim, graph: _Graph) -> tuple[str, Affine] | None:
    """Return the term that a loop projects from few channels. One from outside the loop is computed just once."""
    for term in terms:
        if isinstance(operation := graph.inner(term), Affine) and not graph.has_dropout(term):
            x = graph.layers[term].input
            if graph.layers[term].parsed.loops and x and key_dim in x.dims and (x.dim or 0) <= _MAX_CHANNELS:
                return term, operation
    return None
