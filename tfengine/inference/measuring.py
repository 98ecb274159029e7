"""Take the task's own measures of a model on a dataset: for the task "eval", and after each epoch of a training."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfengine.data import Dataset
from tfengine.data.corpora.corpus import prefix_errors
from tfengine.data.corpora.detokenizer import vocabulary_of
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.ragged import Array
from tfengine.errors import ConfigError, DataError, Stopped
from tfengine.inference.decoding import emit_log_probs
from tfengine.inference.heads import Head, find_head
from tfengine.inference.inference_model import InferenceModel
from tfengine.inference.language_models import PreparedSearch, prepare_search
from tfengine.inference.predictions import score_text
from tfengine.inference.search import sort_longest_first
from tfengine.measures.labels import LabelPair, compare_labels
from tfengine.measures.normalization import normalize_texts
from tfengine.measures.references import ReferenceReader, check_has_references, check_labels_are_known, label_names
from tfengine.measures.results import Measures, Task
from tfengine.measures.text import Pair, compare_texts, import_libraries
from tfengine.network.emit.network import EmittedNetwork
from tfengine.network.plan.planning import NetworkPlan
from tfengine.runtime.feeding import make_provider
from tfengine.runtime.job import Job
from tfengine.runtime.model import BatchArrays, Model
from tfengine.runtime.passes import Pass
from tfengine.runtime.signals import StopRequest
from tfengine.tensor.tensor import Arrays

Load = Callable[[Model, Arrays], None]
"""Gives a model its parameters. The arrays are those of a language model in its search."""
_Decode = Callable[[Array], Any]
_EPOCH = 1  # a dataset that varies by epoch has to give every epoch the same sequences
_NUM_EXAMPLES = 3


def task_of(head: Head, vocabulary: Vocabulary | None) -> Task | None:
    """Return the kind of task whose measures fit a head and its target's vocabulary, or None if it gives no labels."""
    if head.kind == "values":
        return None
    if head.kind == "language model":
        return "language model"
    if head.kind == "classifier":
        return "classes"
    spells_text = vocabulary and (vocabulary.has_pieces or " " in vocabulary.labels)
    return "tags" if head.kind == "tagger" and not spells_text else "text"


class PassOps(NamedTuple):
    """A model's ops for a pass over a dataset."""

    model: Model
    emitted: EmittedNetwork
    fetches: dict[str, Any]


def emit_pass(model: Model, fetch: Callable[[EmittedNetwork], dict[str, Any]]) -> PassOps:
    """Add the ops of a pass that leaves no trace: it updates no statistics, and writes no dumps."""
    emitted = dataclasses.replace(model.emit(training=False), assignments={}, dumps=[])
    with model.graph.as_default():
        return PassOps(model, emitted, {**fetch(emitted), **model.side_effects(emitted)})


class Measurer:
    """Predicts a dataset's labels from its inputs alone, and compares them with its references as they are written.

    The network is planned for prediction, so it runs in a model of its own, which lives for one call of `measure`.
    """

    def __init__(
        self, job: Job, plan: NetworkPlan, dataset: Dataset, config_key: str, loaded: InferenceModel | None = None
    ) -> None:
        """`plan` is the network with its losses. `config_key` is the key that asks for the measures.

        A `loaded` model brings its own head and decoder, for `measure_with`.
        """
        head = loaded.head if loaded else find_head(job, plan.extern_data, plan.end_labels)
        if not loaded and (more := job.datasets.model_end_labels(head.plan)):
            head = find_head(job, plan.extern_data, {**plan.end_labels, **more})
        vocabulary = vocabulary_of(dataset, head.target)
        task = task_of(head, vocabulary)
        if task is None:
            raise ConfigError(
                f'key "{config_key}": the layer "{head.layer}" gives no labels, so it has no measure but its loss. '
                'Remove the key, or name another layer as "search_output_layer".'
            )
        if task == "text":
            import_libraries(f'key "{config_key}"')
        check_has_references(dataset, head.target)
        self.task: Task = task
        self.detokenizer = head.detokenizer(vocabulary)
        if loaded:
            search = PreparedSearch(head.plan, {}, loaded.ctc_decoder if head.kind == "ctc" else None)
        else:
            search = prepare_search(job, head.plan, head.path, vocabulary)
        plan, self._lm_weights, self.ctc_decoder = search
        self._job, self._head, self._dataset = job, dataclasses.replace(head, plan=plan), dataset
        if task in ("classes", "tags") and vocabulary:
            check_labels_are_known(dataset.name, self.references[1], vocabulary)

    def measure(self, title: str, load: Load, stop: StopRequest | None = None) -> Measures:
        """Return the measures on all ranks, which take turns at the batches. Raises `Stopped` on a request to stop."""
        results = self.predict(title, load, stop, self._decode_on_host())
        return self._job.context.from_rank_0(lambda: self._compare(results))

    def measure_with(self, loaded: InferenceModel) -> Measures:
        """Return the measures in the session of a loaded model, which keeps the ops for the next dataset."""
        decode = self._decode_on_host()
        ops = loaded.once("measures", lambda: self._emit(loaded.model, decode))
        found = self._own_results(ops, "evaluate", None, decode)
        return self._compare([found[position] for position in sorted(found)])

    def _decode_on_host(self) -> _Decode | None:
        decoder = self.ctc_decoder
        return (lambda log_probs: decoder.decode(log_probs)[0].labels) if decoder and decoder.replaces_graph else None

    def _emit(self, model: Model, decode: _Decode | None) -> PassOps:
        head = self._head
        results = (lambda emitted: emit_log_probs(head.plan, emitted, head.path)) if decode else head.emit
        return emit_pass(model, lambda emitted: {"results": results(emitted)})

    def predict(self, title: str, load: Load, stop: StopRequest | None, decode: _Decode | None = None) -> list[Any]:
        """Return the result of each sequence, in the order of `references`.

        For CTC, `decode` replaces the graph's decoding, and makes a result from log probabilities [T, classes].
        """
        job = self._job
        with Model(self._head.plan, job.settings.run, job.context, logs_device=False) as model:
            load(model, self._lm_weights)
            with job.context.rank_0_without_timeout():
                own = self._own_results(self._emit(model, decode), title, stop, decode)
        found = {position: result for part in job.context.gather(own) for position, result in part.items()}
        return [found[position] for position in sorted(found)]

    def _own_results(
        self, ops: PassOps, title: str, stop: StopRequest | None, decode: _Decode | None
    ) -> dict[int, Any]:
        """Return the result of each sequence in this rank's batches, by its position in the dataset's order."""
        head, job = self._head, self._job
        model, emitted, fetches = ops
        sort_longest_first(self._dataset, _EPOCH)
        batching, part = {"recurrent_net": True}, job.context.own_batches
        provider = make_provider(self._dataset, None, head.plan, job.settings.data, batching, part, head.keys)
        found: dict[int, Any] = {}
        with Pass(title, provider, emitted, model) as data_pass:
            for batch in data_pass:
                values = model.run(fetches, batch, data_pass.step_of_batch())
                data_pass.record(batch, values)
                results = self._results(batch, values["results"], decode)
                found.update(zip(map(int, batch["seq_idx"]), results, strict=True))
                if stop and stop.is_requested:
                    data_pass.result.is_cut_short = True
                    break
        if data_pass.result.is_cut_short:
            raise Stopped(f"stopped in {title}; the epoch is saved")
        return found

    def _results(self, batch: BatchArrays, outputs: Mapping[str, Array], decode: _Decode | None) -> Iterator[Any]:
        """Yield each sequence's label ids or, for a language model, its log probability and counts of labels."""
        head, vocabulary = self._head, self.detokenizer.vocabulary
        for row in range(len(batch["seq_tag"])):
            if decode:
                yield decode(outputs["log_probs"][row, : outputs["lengths"][row]])
            elif head.kind == "language model":
                labels = batch[head.target][row, : batch[f"{head.target}_seq_lens"][row]]
                scores = outputs["output"][row, : outputs["output_seq_lens"][row]]
                scored = score_text(scores, labels, are_logits=head.gives_logits)
                unknown = labels.tolist().count(vocabulary.unknown_label_id) if vocabulary else 0
                yield scored["result"], scored["labels"], unknown
            elif head.kind == "classifier":
                yield [int(outputs["labels"][row])]
            else:
                yield outputs["labels"][row, : outputs["labels_seq_lens"][row]].tolist()

    def _compare(self, results: list[Any]) -> Measures:
        """Return the measures of the results of all sequences, which are in the dataset's order."""
        if self.task == "language model":
            log_probability, labels, unknown = np.sum(results, axis=0).tolist()
            return Measures.of_language_model(log_probability, int(labels), int(unknown))
        tags, references = self.references
        with prefix_errors(f'dataset "{self._dataset.name}"'):
            if self.task == "text":
                hypotheses = self.normalize([self.detokenizer.text(ids) for ids in results])
                texts = [Pair(*row) for row in zip(tags, self.normalize(references), hypotheses, strict=True)]
                return Measures.of_text(compare_texts([texts], _NUM_EXAMPLES))
            names = [label_names(ids, self.detokenizer.vocabulary) for ids in results]
            pairs = [LabelPair(*row) for row in zip(tags, references, names, strict=True)]
            return Measures.of_labels(compare_labels(pairs, may_have_spans=self.task == "tags"))

    @functools.cached_property
    def references(self) -> tuple[list[str], list[Any]]:
        """The tag of each sequence, and its reference: a text, or a list of label names."""
        dataset = self._dataset
        sort_longest_first(dataset, _EPOCH)
        reader = ReferenceReader(dataset, self._head.target, self.detokenizer)
        read = reader.texts if self.task == "text" else reader.labels
        tags, references = list[str](), list[Any]()
        for seq_idx, _ in dataset.length_groups():
            tags += dataset.get_tags(seq_idx)
            references += read(seq_idx)
        if self.task == "classes" and [""] in references:
            tag = tags[references.index([""])]
            raise DataError(f'dataset "{dataset.name}", sequence "{tag}": has no class. Fill it in.')
        return tags, references

    def normalize(self, texts: list[str]) -> list[str]:
        return normalize_texts(texts, self.detokenizer, lowercase=False, merge_pieces=None)
