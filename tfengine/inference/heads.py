"""Decide what kind of result a network gives, and add the ops that return it as named, batch-major arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tfengine.backend import tf
from tfengine.config.keys.settings import OutputSettings
from tfengine.data.corpora.detokenizer import Detokenizer
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.errors import ConfigError
from tfengine.inference.decoding import emit_hypotheses, search_detokenizer, target_key
from tfengine.network.emit.network import EmittedNetwork
from tfengine.network.plan.loops.scheduling import LoopBody
from tfengine.network.plan.paths import DATA_PREFIX
from tfengine.network.plan.planning import NetworkPlan, plan_network
from tfengine.network.protocol.layout import arrange, fill_padding
from tfengine.network.protocol.logits import feature_logits
from tfengine.network.protocol.loss import HasBlank, ScoresLabels
from tfengine.network.protocol.search import LabelChooser, PicksHypothesis
from tfengine.runtime.job import Job
from tfengine.tensor import Tensor, TensorDict, batch_dim
from tfengine.tensor.tensor import Raw

Kind = Literal["ctc", "search", "tagger", "classifier", "language model", "values"]


@dataclass(frozen=True)
class Head:
    """The output `layer` that predictions come from, its `kind`, and the data key `target` whose labels it gives."""

    kind: Kind
    plan: NetworkPlan
    layer: str
    target: str
    options: OutputSettings
    gives_logits: bool = False
    search_plan: NetworkPlan | None = None
    """For a language model, whose `plan` scores texts, the plan that generates them."""

    @property
    def path(self) -> str:
        return self.plan.output_paths[self.layer]

    @property
    def keys(self) -> list[str]:
        """The data keys that a prediction needs. A language model also needs its target, to score it."""
        keys = list(self.plan.data_keys)
        if self.kind == "language model" and self.target not in keys:
            keys.append(self.target)
        return keys

    def detokenizer(self, vocabulary: Vocabulary | None) -> Detokenizer:
        """Return what turns the head's labels into text, given the vocabulary of its target."""
        if self.kind == "search":
            return search_detokenizer(self.plan, self.target, vocabulary)
        return Detokenizer(vocabulary)

    def emit(self, emitted: EmittedNetwork, *, decode_ctc: bool = True) -> dict[str, Raw]:
        """Return the results by their names in an export, such as "output" [B, T, F] and "labels" [B, T].

        Each has its lengths [B] as "<name>_seq_lens", and zeros as padding.
        """
        output = emitted.outputs[self.path]
        if self.kind == "search":
            return self._hypotheses(emitted)
        results = _batch_major("output", output)
        if self.kind == "ctc" and decode_ctc:
            results |= self._hypotheses(emitted)
        if self.kind in ("tagger", "classifier"):
            results["labels"] = tf.argmax(results["output"], -1, tf.int32)
        if self.kind == "tagger":
            results["labels_seq_lens"] = results["output_seq_lens"]
        return results

    def emit_details(self, emitted: EmittedNetwork, encoder: str | None) -> dict[str, Raw]:
        """Return what the details of a prediction need besides the results of `emit`.

        That is CTC's "log_probs" [B, T, classes], the "probabilities" of classes, or the layer `encoder` as "encoded".
        """
        output, loss = emitted.outputs[self.path], self.plan.nodes[self.path].loss
        if isinstance(loss, HasBlank):
            return {"log_probs": loss.log_probabilities(output)}
        if self.kind not in ("tagger", "classifier") or output.feature_dim is None:
            return _batch_major("encoded", emitted.outputs[encoder]) if encoder else {}
        logits = feature_logits(output, "softmax", "log_softmax")
        if logits is not None:
            probabilities = tf.nn.softmax(logits, output.axis(output.feature_dim))
        elif isinstance(loss, ScoresLabels) and loss.expects_logits():
            probabilities = tf.nn.softmax(output.raw_tensor, output.axis(output.feature_dim))
        elif isinstance(loss, ScoresLabels) or feature_logits(output, "sigmoid") is not None:
            probabilities = output.raw_tensor
        else:
            return {}
        return {"probabilities": _batch_major("x", output.with_value(probabilities, output.lengths))["x"]}

    def _hypotheses(self, emitted: EmittedNetwork) -> dict[str, Raw]:
        """Return the decoded labels. For a "decide" layer, add the beam and the scores of the search before it."""
        node, found = self.plan.nodes[self.path], self._labels(emitted, self.path)
        source = node.parsed.sources[0] if isinstance(node.layer, PicksHypothesis) else None
        return (self._labels(emitted, source) if source and source in emitted.beams else {}) | found

    def _labels(self, emitted: EmittedNetwork, path: str) -> dict[str, Raw]:
        """Return the best "labels" [B, T] and, for a beam, "beam_labels" [B, beam, T] and "beam_scores" [B, beam]."""
        found = emit_hypotheses(self.plan, emitted, path, self.options)
        lengths, labels = tf.cast(found["lengths"], tf.int32), tf.cast(found["labels"], tf.int32)
        labels = tf.where(tf.sequence_mask(lengths, tf.shape(labels)[1]), labels, 0)
        if "scores" not in found:
            return {"labels": labels, "labels_seq_lens": lengths}
        shape = tf.shape(found["scores"])
        labels, lengths = tf.reshape(labels, [shape[0], shape[1], tf.shape(labels)[1]]), tf.reshape(lengths, shape)
        return {
            "labels": labels[0],
            "labels_seq_lens": lengths[0],
            "beam_labels": tf.transpose(labels, [1, 0, 2]),
            "beam_labels_seq_lens": tf.transpose(lengths),
            "beam_scores": tf.transpose(found["scores"]),
        }


def _batch_major(name: str, x: Tensor) -> dict[str, Raw]:
    """Return a tensor as [B, dynamic axes, other axes, features] with zero padding, and its lengths, by name."""
    order = sorted(x.dims, key=lambda dim: (dim != batch_dim, dim not in x.dynamic_dims, dim == x.feature_dim))
    raw = x.raw_tensor if x.dtype == "string" else fill_padding(x, 0)
    raw = arrange(raw, x.dims, order)
    if raw.dtype.is_complex:  # neither JSON nor ONNX has such numbers
        raw = tf.stack([tf.math.real(raw), tf.math.imag(raw)], -1)
    lengths = [x.lengths[dim] for dim in order if dim in x.lengths]
    named = {f"{name}_seq_lens{number + 1 if number else ''}": value for number, value in enumerate(lengths)}
    return {name: raw, **named}


def find_head(job: Job, extern_data: TensorDict, end_labels: Mapping[str, int]) -> Head:
    """Plan the network for prediction, and infer the kind of its result from its loss and its output's axes."""
    settings, options = job.settings.network, job.settings.output
    if not settings.network:
        raise ConfigError('key "network": is not set. Set it to a dict of layers, or define get_network.')
    is_chosen = options.search_output_layer != "output"
    layer = options.search_output_layer if is_chosen else options.forward_output_layer or "output"
    plan = plan_network(settings, extern_data, job.registry, [layer], search=True, end_labels=end_labels)
    node = plan.nodes[plan.output_paths[layer]]
    output, target = node.output, target_key(plan, plan.output_paths[layer])
    head = Head("values", plan, layer, target, options)
    plan.check_outputs_are_by_sequence()
    if batch_dim not in output.dims:
        raise ConfigError(f'{output} has no batch axis. Name another layer as "forward_output_layer".')
    if isinstance(node.loss, HasBlank):
        return replace(head, kind="ctc")
    if options.ctc_beam_size:
        raise ConfigError(f'key "ctc_beam_size": the layer "{layer}" has no CTC loss. Remove the key.')
    if layer == "output" and (language_model := _as_language_model(job, head)):
        return language_model
    if output.sparse and output.time_dim and len(output.dims) == 2:
        return replace(head, kind="search")
    if searching_layers(plan):
        raise ConfigError(f'{output} is not a sequence of labels. Name the search\'s result as "search_output_layer".')
    labels = extern_data[target] if target in extern_data else None  # noqa: SIM401
    if labels and labels.sparse and output.feature_dim and labels.dim in (output.dim, None):
        if len(output.dims) == 2:
            return replace(head, kind="classifier")
        if len(output.dims) == 3 and output.dynamic_dims:
            return replace(head, kind="tagger")
    return head


def searching_layers(plan: NetworkPlan) -> Sequence[str]:
    """Return the paths of the layers that choose labels by a beam search."""
    nodes = [plan.nodes[path] for path in LoopBody("", plan.order).paths()]
    return [node.parsed.path for node in nodes if node.parsed.searching and isinstance(node.layer, LabelChooser)]


def _as_language_model(job: Job, head: Head) -> Head | None:
    """Return a head that scores texts if the network predicts a text from only that text, or else None."""
    plan, own = head.plan, {head.target, "delayed"}
    text = plan.extern_data[head.target] if head.target in plan.extern_data else None  # noqa: SIM401
    read = {need for path in LoopBody("", plan.order).paths() for need in plan.nodes[path].parsed.needs}
    sources = {key for key in plan.extern_data if DATA_PREFIX + key in read}
    allowed = set() if searching_layers(plan) else own
    if not (text and text.sparse and text.dynamic_dims) or sources - allowed:
        return None
    training_plan = plan_network(plan.settings, plan.extern_data, job.registry, end_labels=plan.end_labels)
    for name, node in training_plan.losses.items():
        loss = node.loss
        if isinstance(loss, ScoresLabels) and node.target == DATA_PREFIX + head.target:
            scoring = plan_network(plan.settings, plan.extern_data, job.registry, [name], end_labels=plan.end_labels)
            head = replace(head, kind="language model", plan=scoring, search_plan=plan)
            return replace(head, layer=name, gives_logits=loss.expects_logits())
    return None
