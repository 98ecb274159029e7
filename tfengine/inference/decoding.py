"""Get label sequences from a network's output, for a search and for predicting."""

from tfengine.config.keys.settings import OutputSettings
from tfengine.data.corpora.detokenizer import Detokenizer
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.errors import ConfigError
from tfengine.network.emit.network import EmittedNetwork
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.protocol.capabilities import DetectsEndLabel
from tfengine.network.protocol.layout import arrange
from tfengine.network.protocol.loss import HasBlank
from tfengine.network.protocol.search import LabelChooser
from tfengine.tensor import batch_dim
from tfengine.tensor.tensor import Raw


def target_key(plan: NetworkPlan, path: str) -> str:
    """Return the data key whose labels a layer predicts: its own target, or else the key with the same label axis."""
    node = plan.nodes[path]
    alike = [key for key, x in plan.extern_data.items() if x.sparse and x.sparse_dim == node.output.sparse_dim]
    default = alike[0] if alike and plan.settings.target not in alike else plan.settings.target
    own = plan.layers[path].parsed.common.target if path in plan.layers else None
    return "".join(own or default)


def loop_end_labels(plan: NetworkPlan) -> set[int]:
    """Return the labels at which the network's loops stop."""
    labels = set[int]()
    for path in [loop.end for loop in plan.loops.values() if loop.end]:
        layer = plan.nodes[path].layer
        if isinstance(layer, DetectsEndLabel):
            labels.update(layer.end_labels())
    return labels


def search_detokenizer(plan: NetworkPlan, target: str, vocabulary: Vocabulary | None) -> Detokenizer:
    """Return the detokenizer for the labels of `target`, which leaves out a search's forced prefix and end label."""
    prefixes = [
        node.layer.constraints().prefix
        for path, node in plan.layers.items()
        if isinstance(node.layer, LabelChooser) and target_key(plan, path) == target
    ]
    return Detokenizer(vocabulary, loop_end_labels(plan), max(prefixes, key=len, default=()))


def emit_log_probs(plan: NetworkPlan, emitted: EmittedNetwork, path: str) -> dict[str, Raw]:
    """Return "log_probs" [B, T, classes] and their "lengths" [B], for a layer whose loss `HasBlank`."""
    output, loss = emitted.outputs[path], plan.nodes[path].loss
    assert isinstance(loss, HasBlank)
    return {"log_probs": loss.log_probabilities(output), "lengths": output.lengths[output.dynamic_dims[0]]}


def emit_hypotheses(plan: NetworkPlan, emitted: EmittedNetwork, path: str, options: OutputSettings) -> dict[str, Raw]:
    """Add the ops that decode a layer's output. Return "labels" [B, T] and "lengths" [B].

    For a beam, also return "scores" [beam, B]. The labels are then [beam * B, T]: all best hypotheses, then all second
    best, and so on.
    """
    output, loss = emitted.outputs[path], plan.nodes[path].loss
    if options.ctc_beam_size and not isinstance(loss, HasBlank):
        raise ConfigError(f'key "ctc_beam_size": the layer "{path}" has no CTC loss. Remove the key.')
    decoded = loss.decode(output, options.ctc_beam_size, emitted.arithmetic) if loss else None
    if decoded is not None:
        return {"labels": decoded.values, "lengths": decoded.lengths}
    if not output.sparse or output.time_dim is None or set(output.dims) != {batch_dim, output.time_dim}:
        raise ConfigError(
            f'key "search_output_layer": {output} is not a sequence of labels. '
            'Name a loop whose output is a "choice", a "decide" layer, or a layer with a CTC or "ce" loss.'
        )
    labels = arrange(output.raw_tensor, output.dims, [batch_dim, output.time_dim])
    scores = {"scores": emitted.beams[path].scores} if path in emitted.beams else {}
    return {"labels": labels, "lengths": output.lengths[output.time_dim], **scores}
