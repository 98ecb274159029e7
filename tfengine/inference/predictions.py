"""Predict from raw inputs in batches, and turn the model's outputs into results."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfengine.data.ragged import Array, Seq
from tfengine.errors import OptionError, UserError
from tfengine.inference.batching import Part, run_in_parts
from tfengine.inference.best_lists import hypotheses_of
from tfengine.inference.inference_model import InferenceModel, Outputs
from tfengine.inference.named_inputs import NamedInput
from tfengine.inference.raw_inputs import refuse_empty
from tfengine.inference.speech.transcription import Transcriber
from tfengine.inference.speech.transcripts import Transcript, recording_details
from tfengine.options import check_range

Details = dict[str, Any]
_MOST_TAG_PROBABILITIES = 100


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """What a prediction gives. docs/howto/predict.rst explains each option."""

    details: bool = False
    nbest: int | None = None
    window: float | None = None

    def __post_init__(self) -> None:
        check_range(self, "nbest", least=1, below=10**6)
        check_range(self, "window", least=1, below=3600)
        if self.nbest and not self.details:
            raise OptionError("nbest", "only the details have room for several results. Ask for them too.")


def predict_each(trained: InferenceModel, items: Iterable[Any], options: PredictOptions) -> Iterator[Details]:
    """Yield the result of each input, in order, as a dict. The first bad input raises its error."""
    for result in try_each(trained, items, options):
        if isinstance(result, UserError):
            raise result
        yield result


def try_each(
    trained: InferenceModel,
    items: Iterable[Any],
    options: PredictOptions,
    advance: Callable[[float], None] = lambda _: None,
) -> Iterator[Details | UserError]:
    """Yield the result of each input, in order, or its error. `advance` gets each finished share of an input."""
    _check_options(trained, options)
    named = (NamedInput.of(item, number) for number, item in enumerate(items))
    for group in run_in_parts(trained, named, lambda item: _parts_of(trained, item.read(), options), advance):
        parts: list[Any] = [done.result for done in group]
        if errors := [part for part in parts if isinstance(part, UserError)]:
            yield errors[0]
        else:
            yield recording_details(parts, options.nbest) if isinstance(parts[0], Transcript) else parts[0]


def _check_options(trained: InferenceModel, options: PredictOptions) -> None:
    head = trained.head
    if options.window:
        if not Transcriber.applies_to(trained):
            raise OptionError("window", "is for models that turn a recording into text. Remove it.")
        Transcriber.of(trained).cutting(options.window)
    if options.nbest and head.kind in ("values", "language model"):
        raise OptionError("nbest", f'a model of the kind "{head.kind}" has just one result. Remove it.')


def _parts_of(trained: InferenceModel, item: Any, options: PredictOptions) -> Iterator[Part[Any]]:
    """Yield the one sequence of an input, or one for each window of a recording."""
    head = trained.head
    if Transcriber.applies_to(trained) and (windows := Transcriber.of(trained).windows(item, options.window)):
        transcribe = functools.partial(Transcriber.of(trained).transcribe, nbest=options.nbest)
        for window, seq in windows:
            yield Part(seq, functools.partial(transcribe, window=window, with_words=options.details), window.done)
        return
    seq = trained.inputs.prepare(item, head.keys, is_one_text=head.kind == "language model")
    refuse_empty(seq)
    yield Part(seq, functools.partial(_details, trained, seq=seq, options=options))


def _details(trained: InferenceModel, row: Outputs, seq: Seq, options: PredictOptions) -> Details:
    """Turn one sequence's row of the outputs into its result."""
    head = trained.head
    if head.kind == "values":
        return {"result": trained.numbers_as_given(without_padding(row))}
    if head.kind == "language model":
        return score_text(row["output"][: row["output_seq_lens"]], seq[head.target], are_logits=head.gives_logits)
    if head.kind in ("ctc", "search"):
        labels, hypotheses = hypotheses_of(trained, row, options.nbest, with_scores=options.details)
        return {"result": trained.labels_as_given(labels), **({"hypotheses": hypotheses} if hypotheses else {})}
    if head.kind == "classifier":
        details = {"result": trained.class_name(int(row["labels"])), "score": float(row["output"].max())}
    else:
        details = {"result": trained.labels_as_given(row["labels"][: row["labels_seq_lens"]])}
    if options.nbest and "probabilities" not in row:
        raise OptionError("nbest", f'the layer "{head.layer}" gives no probabilities. Remove it.')
    if options.details and "probabilities" in row:
        details["probabilities"] = _class_probabilities(trained, row, options.nbest)
    return details


def without_padding(row: Outputs) -> Array:
    """Return the "output" of a row whose other entries are the lengths of its leading axes."""
    lengths = [row[name] for name in sorted(row) if name != "output"]
    return row["output"][tuple(map(slice, lengths))]


def _class_probabilities(trained: InferenceModel, row: Outputs, most: int | None) -> Any:
    """Return the probability of each class by its name, the best first. A tagger has such a dict for each position."""
    names = trained.once("class names", lambda: [trained.class_name(n) for n in range(row["probabilities"].shape[-1])])

    def by_name(values: Array, count: int | None) -> dict[Any, float]:
        return {names[label]: float(values[label]) for label in np.argsort(-values, kind="stable")[:count]}

    if trained.head.kind == "classifier":
        return by_name(row["probabilities"], most)
    return [
        by_name(values, most or _MOST_TAG_PROBABILITIES) for values in row["probabilities"][: row["labels_seq_lens"]]
    ]


def score_text(scores: Array, labels: Array, *, are_logits: bool) -> Details:
    """Return the log probability and the perplexity of `labels` [T] under a language model's `scores` [T, labels].

    A loop that stops at its end label may have one step fewer than the text has labels.
    """
    scores = scores.astype(np.float64)
    logs = scores - np.logaddexp.reduce(scores, -1, keepdims=True) if are_logits else np.log(np.maximum(scores, 1e-45))
    chosen = logs[np.arange(len(logs)), labels[: len(logs)]]
    total = float(chosen.sum())
    return {"result": total, "labels": len(chosen), "perplexity": math.exp(min(-total / max(len(chosen), 1), 700))}
