"""Load a checkpoint into a session of its own, and predict from raw inputs such as recordings and text."""

import functools
import math
import os
import reprlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Self

import numpy as np

from tfengine.data.corpora.corpus import prefix_errors
from tfengine.data.corpora.detokenizer import end_labels_by_key
from tfengine.data.ragged import Array, Seq
from tfengine.errors import DataError, NetworkError, UserError
from tfengine.inference.graph_cache.keys import graph_key
from tfengine.inference.graph_cache.ops import ResultOps, build_or_import
from tfengine.inference.heads import find_head
from tfengine.inference.raw_inputs import InputConverter, pad_batch
from tfengine.network.protocol.search import EMPTY_SCORE
from tfengine.runtime.changed_layers import check_changed_layers
from tfengine.runtime.job import Job
from tfengine.runtime.model import Model
from tfengine.tensor.tensor import Raw

Details = dict[str, Any]
Outputs = Mapping[str, Array]
_MOST_SEQS = 64


class InferenceModel:
    """A job's network with its checkpoint loaded, its input converter and its head. Exports start from it too."""

    def __init__(self, job: Job, *, for_export: bool = False, predicts: bool = True) -> None:
        """Without `predicts`, the ops of the head are not built until `run` needs them."""
        self.job, self.start = job, start = job.at_checkpoint()
        self.inputs = InputConverter(job)
        self.head = find_head(job, self.inputs.extern_data, end_labels_by_key(self.inputs.vocabularies))
        job.datasets.settle_labels(self.head.plan, job.context)
        if more := job.datasets.model_end_labels(self.head.plan):
            self.head = find_head(job, self.inputs.extern_data, {**self.head.plan.end_labels, **more})
        self.inputs.use_labels(job.datasets.labels.by_key)
        self._detokenizer = self.head.detokenizer(self.inputs.vocabularies.get(self.head.target))
        settings = job.settings.run
        if for_export:  # exports compute in float32, and other rounding would reorder tied hypotheses
            native = False if self.head.kind == "search" else settings.native_kernels
            settings = replace(settings, mixed_precision=None, quantize=None, native_kernels=native)
        self.model = Model(self.head.plan, settings, job.context)
        self.close = weakref.finalize(self, self.model.close, complete=False)
        self.model.start_from(job.settings, start)
        check_changed_layers(job, self.head.plan, start)
        self._head_ops = self._emit_head() if predicts else None

    def _emit_head(self) -> ResultOps:
        def build() -> ResultOps:
            emitted = self.model.emit(training=False)
            return ResultOps(self.head.emit(emitted), [report for report in emitted.reports if report.fatal])

        return self.add_ops("predict", build)

    def add_ops(self, purpose: str, build: Callable[[], ResultOps], placeholders: Sequence[Raw] = ()) -> ResultOps:
        """Add the ops of `build` to the model's graph, from the cache if it has them.

        They may read the model's inputs and variables, and further `placeholders`. `purpose` has to name whatever
        shapes them besides the head and the model.
        """
        model = self.model
        data = [raw for x in model.inputs.values() for raw in (x.raw_tensor, *x.lengths.values())]
        inputs = [model.global_train_step, *data, *model.variables.values.values(), *placeholders]
        make_key = functools.partial(graph_key, purpose, self.head, model, self.job.registry)
        return build_or_import(model.graph, build, inputs, make_key)

    def run(self, seqs: Sequence[Seq], names: Sequence[str]) -> Outputs:
        """Compute the head's results, each [B, ...], for unpadded sequences. `names` identify them in errors."""
        self._head_ops = self._head_ops or self._emit_head()
        return self.run_fetches(self._head_ops, seqs, names)

    def run_fetches(
        self,
        ops: ResultOps,
        seqs: Sequence[Seq],
        names: Sequence[str],
        extra_feed: Mapping[Raw, Any] | None = None,
    ) -> Outputs:
        """Like `run`, for other ops in the model's graph. Raises if one of their checks marks a sequence."""
        batch = {**pad_batch(seqs, self.head.plan.extern_data), "seq_tag": list(names)} if seqs[0] else None
        outputs, marks = self.model.run([ops.fetches, [check.marked for check in ops.checks]], batch, 0, extra_feed)
        for check, marked in zip(ops.checks, marks, strict=True):
            if marked.any():
                message = f'layer "{check.layer}": {check.problem}: "{names[marked.argmax()]}"'
                raise NetworkError(message, layer=check.layer)
        return outputs

    def spell(self, labels: Array | int) -> str:
        """Return the text of one label, or of a sequence of labels [T]."""
        return self._detokenizer.text(np.atleast_1d(labels).tolist())


class Predictor:
    """A trained model, as :func:`tfengine.load` returns it.

    Each model has a graph and a session of its own. :meth:`close`, or the end of a ``with`` block, frees its memory at
    once; otherwise the garbage collector does.
    """

    def __init__(self, job: Job, config_imports: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        self._trained = InferenceModel(job)
        self._config_imports = config_imports  # the config's functions may import modules while predicting

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tfengine model: {self._trained.head.kind}, {self._trained.start.prefix or 'not trained'}>"

    def close(self) -> None:
        """Free the model's memory. It cannot predict afterwards. Closing it again has no effect."""
        self._trained.close()

    def predict(self, inputs: Any, *, details: bool = False) -> Any:
        """Return the result for one input, or a list of results for a list of inputs.

        Inputs are batched, and each gets the result that it would get alone.

        :param inputs: One input or a list of them. An input is the path of a recording or of a ``.npy`` file, a text, a
            recording as ``(samples, sample_rate)``, or an array of features or labels, without a batch axis. For a
            network that reads several data keys, it is a dict with one of these for each key.
        :param details: If true, each result is a dict with the plain result as ``"result"``. A classifier adds its
            ``"score"``, a beam search its ``"hypotheses"`` (each with ``"text"`` and ``"score"``), and a language
            model the number of ``"labels"`` and the ``"perplexity"``.
        :return: Text for a CTC model, a search, a tagger or a classifier; the log probability of the input for a
            language model; and for any other network its output, as a NumPy array without padding.
        :raises tfengine.errors.UserError: If an input is empty, unreadable or of the wrong kind, or after ``close``.
        """
        if not self._trained.close.alive:
            raise UserError("this model is closed. Load it again.")
        is_recording = isinstance(inputs, tuple) and inputs and not isinstance(inputs[-1], str | os.PathLike | tuple)
        is_one = is_recording or isinstance(inputs, str | Mapping | np.ndarray) or not isinstance(inputs, Iterable)
        items = [inputs] if is_one else list(inputs)
        with self._config_imports():
            found = list(predict_each(self._trained, items))
        chosen = found if details else [entry["result"] for entry in found]
        return chosen[0] if is_one else chosen


def predict_each(trained: InferenceModel, items: Sequence[Any]) -> Iterator[Details]:
    """Yield the detailed result of each input, in order. Inputs are batched only if that changes no result."""
    head, seqs, names = trained.head, list[Seq](), list[str]()
    limit = trained.job.settings.data.batch_size if head.plan.settings.batch_invariant else 0
    for number, item in enumerate(items, 1):
        name = os.fspath(item) if isinstance(item, str | os.PathLike) else f"input {number}"
        with prefix_errors(name if name.strip() == name and 0 < len(name) < 200 else reprlib.repr(name)):
            seq = trained.inputs.prepare(item, head.keys, is_one_text=head.kind == "language model")
            if not all(values.size for values in seq.values()):
                raise DataError("is empty. Give at least one symbol or frame.")
        if seqs and not _fits_in_batch([*seqs, seq], limit):
            yield from _results_of_batch(trained, seqs, names)
            seqs, names = [], []
        seqs.append(seq)
        names.append(name)
    if seqs:
        yield from _results_of_batch(trained, seqs, names)


def _fits_in_batch(seqs: Sequence[Seq], limit: int | Mapping[str, int]) -> bool:
    """Return whether the padded sequences stay within the `batch_size` limit and the limit on their number."""
    frames = max(len(np.atleast_1d(values)) for seq in seqs for values in seq.values()) * len(seqs)
    return len(seqs) <= _MOST_SEQS and frames <= (limit if isinstance(limit, int) else min(limit.values()))


def _results_of_batch(trained: InferenceModel, seqs: Sequence[Seq], names: Sequence[str]) -> Iterator[Details]:
    outputs = trained.run(seqs, names)
    for row, seq in enumerate(seqs):
        yield _details(trained, {name: values[row] for name, values in outputs.items()}, seq)


def _details(trained: InferenceModel, row: Outputs, seq: Seq) -> Details:
    """Turn one sequence's row of the outputs into its result."""
    head = trained.head
    if head.kind == "values":
        lengths = [row[name] for name in sorted(row) if name != "output"]
        return {"result": row["output"][tuple(map(slice, lengths))]}
    if head.kind == "language model":
        return score_text(row["output"][: row["output_seq_lens"]], seq[head.target], are_logits=head.gives_logits)
    if head.kind == "classifier":
        return {"result": trained.spell(row["labels"]), "score": float(row["output"].max())}
    details: Details = {"result": trained.spell(row["labels"][: row["labels_seq_lens"]])}
    if "beam_scores" in row:
        beam = zip(row["beam_labels"], row["beam_labels_seq_lens"], row["beam_scores"].tolist(), strict=True)
        found = [
            {"score": score, "text": trained.spell(labels[:n])} for labels, n, score in beam if score > EMPTY_SCORE / 2
        ]
        details["hypotheses"] = found
    return details


def score_text(scores: Array, labels: Array, *, are_logits: bool) -> Details:
    """Return the log probability and the perplexity of `labels` [T] under a language model's `scores` [T, labels].

    A loop that stops at its end label may have one step fewer than the text has labels.
    """
    scores = scores.astype(np.float64)
    logs = scores - np.logaddexp.reduce(scores, -1, keepdims=True) if are_logits else np.log(np.maximum(scores, 1e-45))
    chosen = logs[np.arange(len(logs)), labels[: len(logs)]]
    total = float(chosen.sum())
    return {"result": total, "labels": len(chosen), "perplexity": math.exp(min(-total / max(len(chosen), 1), 700))}
