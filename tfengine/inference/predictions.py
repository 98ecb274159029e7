"""Run a loaded model on raw inputs in batches, and turn its outputs into results."""

import math
import os
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfengine.data.corpora.corpus import prefix_errors
from tfengine.data.ragged import Array, Seq
from tfengine.errors import DataError
from tfengine.inference.inference_model import InferenceModel, Outputs
from tfengine.network.protocol.search import EMPTY_SCORE

Details = dict[str, Any]
_MOST_SEQS = 64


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
