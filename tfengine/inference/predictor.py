"""Predictor: a checkpoint in a session of its own, with the way from raw inputs to results."""

import math
import os
import reprlib
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from tfengine.data.corpora.corpus import located
from tfengine.data.corpora.spelling import Speller, end_labels_by_key
from tfengine.data.ragged import Array, Seq
from tfengine.errors import DataError, NetworkError, UserError
from tfengine.inference.decoding import end_labels_of
from tfengine.inference.heads import find_head
from tfengine.inference.raw_inputs import InputConverter, pad_batch
from tfengine.network.protocol.search import EMPTY_SCORE
from tfengine.runtime.changed_layers import warn_of_changed_layers
from tfengine.runtime.job import Job
from tfengine.runtime.model import Model

Details = dict[str, Any]
Outputs = Mapping[str, Array]
_MOST_SEQS = 64


class InferenceModel:
    """The network of a job's checkpoint, as the tasks run it."""

    def __init__(self, job: Job, *, for_export: bool = False) -> None:
        self.job, self.start = job, start = job.at_checkpoint()
        self.inputs = InputConverter(job)
        self.head = find_head(job, self.inputs.extern_data, end_labels_by_key(self.inputs.vocabularies))
        job.datasets.settle_labels(self.head.plan, job.context)
        if more := job.datasets.model_end_labels(self.head.plan):
            self.head = find_head(job, self.inputs.extern_data, {**self.head.plan.end_labels, **more})
        self.inputs.use_labels(job.datasets.labels.by_key)
        loop_ends = end_labels_of(self.head.plan) if self.head.kind == "search" else ()
        self._speller = Speller(self.inputs.vocabularies.get(self.head.target), loop_ends)
        settings = job.settings.run
        if for_export:  # which computes in float32. In a search, other rounding would reorder hypotheses that tie
            native = False if self.head.kind == "search" else settings.native_kernels
            settings = replace(settings, mixed_precision=None, native_kernels=native)
        self.model = Model(self.head.plan, settings, job.context)
        self.close = weakref.finalize(self, self.model.close, complete=False)
        self.model.start_from(job.settings, start)
        warn_of_changed_layers(job, self.head.plan, start)
        emitted = self.model.emit(training=False)
        self._checks = [report for report in emitted.reports if report.fatal]
        with self.model.graph.as_default():
            self._fetches = self.head.emit(emitted)

    def run(self, seqs: Sequence[Seq], names: Sequence[str]) -> Outputs:
        batch = {**pad_batch(seqs, self.head.plan.extern_data), "seq_tag": list(names)}
        outputs, marks = self.model.run([self._fetches, [check.marked for check in self._checks]], batch, 0)
        for check, marked in zip(self._checks, marks, strict=True):
            if marked.any():
                message = f'layer "{check.layer}": {check.problem}: "{names[marked.argmax()]}"'
                raise NetworkError(message, layer=check.layer)
        return outputs

    def spell(self, labels: Array | int) -> str:
        return self._speller.text(np.atleast_1d(labels).tolist())


class Predictor:
    """What `tfengine.load` returns. `close`, or the end of a `with` block, frees its memory at once."""

    def __init__(self, job: Job) -> None:
        self._trained = InferenceModel(job)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tfengine model: {self._trained.head.kind}, {self._trained.start.prefix or 'not trained'}>"

    def close(self) -> None:
        self._trained.close()

    def predict(self, inputs: Any, *, details: bool = False) -> Any:
        """The result for one input, or a list of results for a list.

        An input is a path, a text, a recording as `(samples, sample_rate)`, an array of finished features, or a dict
        with one of these for each key. A result is text, a language model's log probability, or else an array.
        With `details`, it is a dict that also has the scores.
        """
        if not self._trained.close.alive:
            raise UserError("this model is closed. Load it again.")
        is_recording = isinstance(inputs, tuple) and inputs and not isinstance(inputs[-1], str | os.PathLike | tuple)
        is_one = is_recording or isinstance(inputs, str | Mapping | np.ndarray) or not isinstance(inputs, Iterable)
        found = list(predict_each(self._trained, [inputs] if is_one else list(inputs)))
        chosen = found if details else [entry["result"] for entry in found]
        return chosen[0] if is_one else chosen


def predict_each(trained: InferenceModel, items: Sequence[Any]) -> Iterator[Details]:
    """In the order of `items`. Each is what its input would get alone."""
    head, seqs, names = trained.head, list[Seq](), list[str]()
    limit = trained.job.settings.data.batch_size if head.plan.settings.batch_invariant else 0
    for number, item in enumerate(items, 1):
        name = os.fspath(item) if isinstance(item, str | os.PathLike) else f"input {number}"
        with located(name if name.strip() == name and 0 < len(name) < 200 else reprlib.repr(name)):
            seq = trained.inputs.prepare(item, head.keys, is_one_text=head.kind == "language model")
            if not all(values.size for values in seq.values()):
                raise DataError("is empty. Give at least one symbol or frame.")
        if seqs and not _fits_in_batch([*seqs, seq], limit):
            yield from _results_of_batch(trained, seqs, names)
            seqs, names = [], []
        seqs.append(seq)
        names.append(name)
    yield from _results_of_batch(trained, seqs, names) if seqs else ()


def _fits_in_batch(seqs: Sequence[Seq], limit: int | Mapping[str, int]) -> bool:
    frames = max(len(np.atleast_1d(values)) for seq in seqs for values in seq.values()) * len(seqs)
    return len(seqs) <= _MOST_SEQS and frames <= (limit if isinstance(limit, int) else min(limit.values()))


def _results_of_batch(trained: InferenceModel, seqs: Sequence[Seq], names: Sequence[str]) -> Iterator[Details]:
    outputs = trained.run(seqs, names)
    for row, seq in enumerate(seqs):
        yield _details(trained, {name: values[row] for name, values in outputs.items()}, seq)


def _details(trained: InferenceModel, row: Outputs, seq: Seq) -> Details:
    head = trained.head
    if head.kind == "values":
        lengths = [row[name] for name in sorted(row) if name != "output"]
        return {"result": row["output"][tuple(map(slice, lengths))]}
    if head.kind == "language model":
        return _score_text(row["output"][: row["output_seq_lens"]], seq[head.target], are_logits=head.gives_logits)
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


def _score_text(scores: Array, labels: Array, *, are_logits: bool) -> Details:
    """A loop that ends at its end label may have one step fewer than the text has labels."""
    scores = scores.astype(np.float64)
    logs = scores - np.logaddexp.reduce(scores, -1, keepdims=True) if are_logits else np.log(np.maximum(scores, 1e-45))
    chosen = logs[np.arange(len(logs)), labels[: len(logs)]]
    total = float(chosen.sum())
    return {"result": total, "labels": len(chosen), "perplexity": math.exp(min(-total / max(len(chosen), 1), 700))}
