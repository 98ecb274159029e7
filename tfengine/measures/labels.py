"""Compare classes or tags by position: accuracy, precision, recall, F1 and the confusion matrix."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tfengine.errors import DataError
from tfengine.measures.spans import are_span_tags, find_spans, stray_tag_problem, stray_tags


class LabelPair(NamedTuple):
    """The true and the predicted labels of the sequence `name`. A classifier has one of each."""

    name: str
    reference: Sequence[str]
    hypothesis: Sequence[str]


@dataclass(frozen=True)
class ClassScores:
    """The scores of one class or type of span, which the references have `support` times. 0 / 0 counts as 0."""

    precision: float
    recall: float
    f1: float
    support: int

    @classmethod
    def from_counts(cls, correct: int, predicted: int, support: int) -> "ClassScores":
        f1 = 2 * correct / max(predicted + support, 1)
        return cls(correct / max(predicted, 1), correct / max(support, 1), f1, support)


@dataclass(frozen=True)
class LabelScores:
    correct: int
    total: int
    accuracy: float
    precision: float
    recall: float
    f1: float
    average: Literal["macro", "spans"]
    """Whether precision, recall and F1 are means over the classes, or are counted over all spans."""
    per_class: dict[str, ClassScores]
    """By class or, for spans, by their type."""
    confusion: dict[str, dict[str, int]]
    """The counts by true label, and then by predicted label. Zeros are left out."""
    sentences: int
    wrong_sentences: int
    sentence_error: float


def compare_labels(pairs: Sequence[LabelPair], *, may_have_spans: bool) -> LabelScores:
    """Return the scores of classes or, with `may_have_spans`, of tags."""
    counts = Counter[tuple[str, str]]()
    for pair in pairs:
        if len(pair.reference) != len(pair.hypothesis):
            raise DataError(
                f'sequence "{pair.name}": has {len(pair.reference)} labels in the reference and {len(pair.hypothesis)} '
                "in the hypothesis, but they are compared by position. Give the reference one label for each token."
            )
        counts.update(zip(pair.reference, pair.hypothesis, strict=True))
    if not counts:
        raise DataError("the references hold no label, so there is no accuracy. Check their file or column.")
    correct, predicted, support = Counter[str](), Counter[str](), Counter[str]()
    confusion: dict[str, dict[str, int]] = {}
    for (reference, hypothesis), count in sorted(counts.items()):
        confusion.setdefault(reference, {})[hypothesis] = count
        support[reference] += count
        predicted[hypothesis] += count
        if reference == hypothesis:
            correct[reference] = count

    if may_have_spans and (stray := stray_tags(support)):
        name, tag = next((pair.name, tag) for pair in pairs for tag in pair.reference if tag in stray)
        raise DataError(f'sequence "{name}": {stray_tag_problem(tag)}')
    # The references decide, so that all epochs are measured alike. Only if they have no span do the hypotheses.
    has_spans = may_have_spans and are_span_tags(support if set(support) != {"O"} else predicted)
    if has_spans:
        per_class, overall = _span_scores(pairs)
    else:
        per_class = _scores_by_class(correct, predicted, support)
        overall = _macro_average(list(per_class.values()))
    wrong = sum(1 for pair in pairs if list(pair.reference) != list(pair.hypothesis))
    return LabelScores(
        correct=correct.total(),
        total=counts.total(),
        accuracy=correct.total() / counts.total(),
        precision=overall.precision,
        recall=overall.recall,
        f1=overall.f1,
        average="spans" if has_spans else "macro",
        per_class=per_class,
        confusion=confusion,
        sentences=len(pairs),
        wrong_sentences=wrong,
        sentence_error=wrong / len(pairs),
    )


def _scores_by_class(correct: Counter[str], predicted: Counter[str], support: Counter[str]) -> dict[str, ClassScores]:
    """Return the scores of each class that occurs in the references or the hypotheses."""
    names = sorted({*support, *predicted})
    return {name: ClassScores.from_counts(correct[name], predicted[name], support[name]) for name in names}


def _macro_average(classes: Sequence[ClassScores]) -> ClassScores:
    return ClassScores(
        precision=statistics.fmean(scores.precision for scores in classes),
        recall=statistics.fmean(scores.recall for scores in classes),
        f1=statistics.fmean(scores.f1 for scores in classes),
        support=sum(scores.support for scores in classes),
    )


def _span_scores(pairs: Iterable[LabelPair]) -> tuple[dict[str, ClassScores], ClassScores]:
    """Return the scores of each type of span, and of all spans. A span is correct if its type and both ends are."""
    correct, predicted, support = Counter[str](), Counter[str](), Counter[str]()
    for pair in pairs:
        wanted, found = set(find_spans(pair.reference)), set(find_spans(pair.hypothesis))
        correct.update(span.type for span in wanted & found)
        predicted.update(span.type for span in found)
        support.update(span.type for span in wanted)
    overall = ClassScores.from_counts(correct.total(), predicted.total(), support.total())
    return _scores_by_class(correct, predicted, support), overall
