"""The measures of any kind of task in one form, for JSON, for a report and for an epoch's scores."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from tfengine.config.keys.measures import MEASURES
from tfengine.measures.labels import LabelScores
from tfengine.measures.report import format_label_scores, format_text_scores
from tfengine.measures.text import TextScores

Task = Literal["classes", "tags", "text", "language model"]
MEASURES_OF_TASK: dict[Task, tuple[str, ...]] = {
    "classes": ("accuracy", "f1"),
    "tags": ("accuracy", "f1"),
    "text": ("wer", "cer", "bleu", "chrf"),
    "language model": ("perplexity",),
}


@dataclass(frozen=True)
class Measures:
    """The `fields` for JSON, and the `report` for a reader."""

    fields: Mapping[str, Any]
    report: str

    def as_json(self) -> dict[str, Any]:
        """Return the fields, with None for each of `MEASURES` that the task does not have."""
        return {**dict.fromkeys(MEASURES), **self.fields}

    def named(self, dataset: str) -> dict[str, float]:
        """Return the measures that the task has, by names such as "dev_accuracy"."""
        return {f"{dataset}_{name}": value for name in MEASURES if (value := self.fields.get(name)) is not None}

    @classmethod
    def of_labels(cls, scores: LabelScores) -> "Measures":
        return cls(asdict(scores), format_label_scores(scores))

    @classmethod
    def of_text(cls, scores: TextScores) -> "Measures":
        rates = {"wer": scores.words.rate, "cer": scores.characters.rate}
        return cls(asdict(scores) | rates, format_text_scores(scores))

    @classmethod
    def of_language_model(cls, log_probability: float, labels: int, unknown: int) -> "Measures":
        """`log_probability` is the sum over all `labels`, of which `unknown` are the unknown label."""
        perplexity = math.exp(min(-log_probability / max(labels, 1), 700))
        report = f"perplexity      {perplexity:7.2f}   over {labels:,} labels, {unknown:,} of them unknown"
        return cls({"perplexity": perplexity, "labels": labels, "unknown_labels": unknown}, report)
