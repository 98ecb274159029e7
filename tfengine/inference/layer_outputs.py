"""Compute the output of any layer of a loaded model, for each input and without padding."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tfengine.backend import tf
from tfengine.data.corpora.corpus import prefix_errors
from tfengine.data.ragged import Array, Seq
from tfengine.errors import DataError, NetworkError, nearest, suggest
from tfengine.inference.batching import Run, Work, run_in_order
from tfengine.inference.decoding import loop_end_labels
from tfengine.inference.graph_cache.ops import ResultOps
from tfengine.inference.inference_model import InferenceModel, Outputs
from tfengine.inference.named_inputs import NamedInput
from tfengine.inference.predictions import without_padding
from tfengine.inference.raw_inputs import refuse_empty
from tfengine.network.emit.network import EmittedNetwork
from tfengine.network.plan.planning import NetworkPlan
from tfengine.runtime.datasets.network_keys import all_layers
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.tensor import Raw

_WEIGHTS = ":weights"


def layer_names(trained: InferenceModel) -> list[str]:
    """Return the path of each layer in the network's dict."""
    return list(all_layers(trained.job.settings.network.network))


class LayerOutput:
    """Adds the ops of one layer to a loaded model. A decoder is fed its target, and does not search."""

    def __init__(self, trained: InferenceModel, name: str) -> None:
        """`name` is a layer's path. With ":weights" after it, the result is that layer's attention weights."""
        self._trained, self._name, self._layer = trained, name, name.removesuffix(_WEIGHTS)
        self._plan = self._make_plan()
        self._model = trained.model_for(self._plan)
        emitted = self._model.emit(training=False)
        with self._model.graph.as_default():
            self._ops = ResultOps(self._fetches(emitted), [report for report in emitted.reports if report.fatal])

    @property
    def keys(self) -> list[str]:
        """The data keys that the layer depends on."""
        return self._plan.data_keys

    def compute(self, items: Sequence[NamedInput]) -> list[Array]:
        """Return the output for each input, as [dynamic axes, other axes, features]."""
        trained, names, seqs = self._trained, [item.name for item in items], list(map(self._prepare, items))
        target = trained.head.target
        if lacking := [at for at, seq in enumerate(seqs) if target in self.keys and target not in seq]:
            found = self._run([seqs[at] for at in lacking], [names[at] for at in lacking], self._best_labels)
            for at, labels in zip(lacking, found, strict=True):
                seqs[at] = {**seqs[at], target: labels}
        seqs = [{key: seq[key] for key in self.keys} for seq in seqs]
        run = functools.partial(trained.run_fetches, self._ops, model=self._model)
        return self._run(seqs, names, without_padding, run)

    def _make_plan(self) -> NetworkPlan:
        known = layer_names(self._trained)
        try:
            plan = self._trained.plan_for([self._layer])
        except NetworkError as error:
            if self._layer in known:
                raise
            inner = {path.rpartition("/")[2]: path for path in reversed(known)}
            meant = (
                inner.get(self._layer) or nearest(self._layer, known) or inner.get(nearest(self._layer, inner) or "")
            )
            hint = f'Did you mean "{meant}"?' if meant else suggest(self._layer, known)
            raise NetworkError(f'there is no layer "{self._layer}". {hint}', layer=self._layer) from error
        plan.check_outputs_are_by_sequence()
        return plan

    def _fetches(self, emitted: EmittedNetwork) -> dict[str, Raw]:
        """Return "output" [B, ...], and the lengths [B] of its leading axes."""
        path = self._plan.output_paths[self._layer]
        output = emitted.outputs[path]
        if path in emitted.beams:
            raise NetworkError(f'layer "{self._layer}": has several hypotheses. Name a "decide" layer after it.')
        if self._name != self._layer:
            return self._attention_fetches(emitted, output)
        fetches = replace(self._trained.head, kind="values", plan=self._plan, layer=self._layer).emit(emitted)
        if batch_dim not in output.dims:
            first = next(iter(self._model.inputs.values()))
            rows = tf.shape(first.raw_tensor)[first.axis(batch_dim)]
            fetches["output"] = tf.repeat(fetches["output"][None], rows, axis=0)
        return fetches

    def _attention_fetches(self, emitted: EmittedNetwork, output: Tensor) -> dict[str, Raw]:
        """Return the weights as "output" [B, queries, keys, heads], and the numbers [B] of queries and of keys."""
        if self._layer not in emitted.attention:
            problem = f'"{_WEIGHTS}" is for an attention layer on whole sequences. Name the layer with the softmax.'
            raise NetworkError(f'layer "{self._layer}": {problem}', layer=self._layer)
        weights = tf.transpose(emitted.attention[self._layer](), [0, 2, 3, 1])
        shape, key_dims = tf.shape(weights), self._plan.layers[self._layer].plan.axes
        queries = next(iter(output.lengths.values()), tf.fill(shape[:1], shape[1]))
        known = {dim: lengths for x in emitted.outputs.values() for dim, lengths in x.lengths.items()}
        keys = queries  # as in a self-attention
        for dim in key_dims[:1]:
            keys = tf.fill(shape[:1], shape[2]) if dim.is_static() else known.get(dim, queries)
        return {"output": weights, "output_seq_lens": queries, "output_seq_lens2": keys}

    def _prepare(self, item: NamedInput) -> Seq:
        head, converter = self._trained.head, self._trained.inputs
        with prefix_errors(item.name):
            given = item.read()
            if not isinstance(given, Mapping):
                given = converter.by_key(given, head.keys, is_one_text=head.kind == "language model")
            can_search = head.kind == "search" and given.keys() >= set(head.keys)
            if lacking := [key for key in self.keys if key not in given and not (can_search and key == head.target)]:
                raise DataError(f'the layer "{self._layer}" also reads "{lacking[0]}". Give a dict with that key.')
            seq = converter.prepare(given, list(given))
            refuse_empty(seq)
        return seq

    def _best_labels(self, row: Outputs) -> Array:
        """Return the best hypothesis of a search as a target [T], which has its end label."""
        head = self._trained.head
        labels, ends = row["labels"][: row["labels_seq_lens"]].tolist(), loop_end_labels(head.plan)
        if ends and not (labels and labels[-1] in ends):
            labels.append(head.plan.end_labels.get(head.target, min(ends)))
        return np.array(labels, np.int32)

    def _run(
        self, seqs: Sequence[Seq], names: Sequence[str], finish: Callable[[Outputs], Array], run: Run | None = None
    ) -> list[Array]:
        work = (Work(number, names[number], seq, finish) for number, seq in enumerate(seqs))
        return [done.unwrap() for done in run_in_order(self._trained, work, run)]
