"""Choose a new model's size, and how it is trained, from the kind of task and the amount of data."""

import math
from dataclasses import dataclass

import numpy as np

from tfengine.commands.init.data_summary import DataSummary

_LARGE = {"audio": 2_000_000, "numbers": 300_000, "text": 300_000}
"""The input frames or symbols above which a model gets its larger size."""
_MIN_PASSES, _MAX_PASSES = 8, 40
_MAX_EPOCH_LENGTH = {"audio": 1_500_000, "numbers": 1_500_000, "text": 600_000}


@dataclass(frozen=True, kw_only=True)
class Shape:
    """The values that a generated config lets `++width`, `++depth`, `++dropout` and `++learning_rate` change."""

    width: int
    depth: int
    dropout: float
    learning_rate: float


@dataclass(frozen=True, kw_only=True)
class Training:
    """The batches and the length of a training. Each pass over the data is split into `parts` epochs."""

    batch_size: int
    max_seqs: int
    epochs: int
    parts: int
    warmup_steps_per_epoch: int
    """Times the number of epochs, the length of the warm-up, which thereby follows `++num_epochs`."""
    best_epoch_measure: str
    patience: int


def is_large(summary: DataSummary) -> bool:
    """Return whether there is enough training data for the larger size of a model."""
    return int(summary.lengths["data"].sum()) > _LARGE[summary.input_kind]


def uses_conformer(summary: DataSummary) -> bool:
    """Return whether the encoder is a Conformer, which needs some hours of speech to beat LSTMs."""
    return summary.kind in ("ctc", "attention", "transformer") and summary.input_kind == "audio" and is_large(summary)


def choose_shape(summary: DataSummary) -> Shape:
    large = is_large(summary)
    if uses_conformer(summary):
        return Shape(width=144, depth=8, dropout=0.1, learning_rate=0.002)
    match summary.kind:
        case "classifier" if summary.input_kind != "text":
            return Shape(width=144 if large else 96, depth=2, dropout=0.1, learning_rate=0.003)
        case "classifier" if summary.unit("data") == "characters":
            return Shape(width=256 if large else 128, depth=2, dropout=0.2, learning_rate=0.003)
        case "classifier":
            return Shape(width=384, depth=1, dropout=0.4, learning_rate=0.004)
        case "tagger":
            dropout = 0.3 if "spelling" in summary.columns else 0.2
            return Shape(width=192 if large else 128, depth=2, dropout=dropout, learning_rate=0.004)
        case "ctc":
            return Shape(width=192 if large else 128, depth=2, dropout=0.1, learning_rate=0.004)
        case "attention":
            dropout = 0.25 if summary.has_large_vocabulary else 0.1
            return Shape(width=192 if large else 128, depth=2 if large else 1, dropout=dropout, learning_rate=0.004)
    dropout = 0.15 if summary.has_large_vocabulary else 0.1
    if large:
        return Shape(width=192, depth=3, dropout=dropout, learning_rate=0.0025)
    return Shape(width=96, depth=2, dropout=dropout, learning_rate=0.003)


def choose_training(summary: DataSummary) -> Training:
    frames, max_seqs = max(int(summary.lengths["data"].sum()), 1), _max_seqs(summary)
    passes = min(max(round(_budget(summary) / frames), _MIN_PASSES), _MAX_PASSES)
    parts = math.ceil(frames / _MAX_EPOCH_LENGTH[summary.input_kind])
    usual_length = max(float(np.quantile(lengths, 0.8)) for lengths in summary.lengths.values())
    batch_size = math.ceil(min(max_seqs * max(usual_length, 1), 20_000) / 100) * 100
    steps = passes * max(summary.num_train / max_seqs, frames / batch_size)
    # CTC and attention on speech may spend many epochs at one error rate before they find an alignment.
    is_slow_to_start = summary.kind in ("ctc", "attention", "transformer") and summary.input_kind != "text"
    return Training(
        batch_size=batch_size,
        max_seqs=max_seqs,
        epochs=passes * parts,
        parts=parts,
        warmup_steps_per_epoch=math.ceil(min(steps / 15, 2000) / (passes * parts)),
        best_epoch_measure=_best_epoch_measure(summary),
        patience=max(passes * parts // (2 if is_slow_to_start else 4), 5),
    )


def _budget(summary: DataSummary) -> int:
    """Return the number of input frames or symbols that the whole training should see."""
    if uses_conformer(summary):
        return 100_000_000
    if summary.input_kind != "text":
        return 3_000_000
    if summary.kind in ("classifier", "tagger"):
        return 3_000_000
    return 8_000_000 if summary.has_large_vocabulary else 1_000_000


def _max_seqs(summary: DataSummary) -> int:
    """Return the number of sequences per batch. A small dataset gets small batches, so that it makes enough steps."""
    if is_large(summary):
        return 96 if summary.has_large_vocabulary and summary.num_train > 20_000 else 64
    if summary.num_train > 1500:
        return 64 if summary.kind == "classifier" and summary.num_train > 5000 else 32
    return 16 if summary.num_train > 400 else 8


def _best_epoch_measure(summary: DataSummary) -> str:
    """Return the score that chooses the best epoch. All but the last two come with the loss, at no further cost."""
    if summary.kind == "classifier":  # with one decision for each row, the error is too noisy to rank epochs by
        return "dev_score"
    if summary.kind == "lm":
        return "dev_perplexity"
    return "dev_f1" if summary.has_span_tags else "dev_error"
