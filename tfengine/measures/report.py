"""Format the scores of texts, classes and tags as a report."""

from tfengine.measures.labels import LabelScores
from tfengine.measures.text import Errors, Example, TextScores
from tfengine.tables import display_width, format_table

_WIDTH = 110
_MAX_MATRIX_LABELS, _MAX_CLASS_ROWS, _NUM_CONFUSIONS = 20, 200, 10


def format_text_scores(scores: TextScores) -> str:
    """Return the example alignments, followed by a line for each score."""
    lines = [line for example in scores.examples for line in _alignment_lines(example)]
    bleu = "   none   no reference has four tokens;" if scores.bleu is None else f"{scores.bleu:7.2f}  "
    return "\n".join(
        [
            *lines,
            _rate_line("word error", scores.words),
            _rate_line("character error", scores.characters),
            _sentence_line(scores),
            f"BLEU            {bleu} {scores.signatures['bleu']}",
            f"chrF            {scores.chrf:7.2f}   {scores.signatures['chrf']}",
        ]
    )


def format_label_scores(scores: LabelScores) -> str:
    """Return the table of the classes and the confusions, followed by a line for each score."""
    title = "span F1" if scores.average == "spans" else "macro F1"
    return "\n".join(
        [
            *_class_lines(scores),
            "",
            *_confusion_lines(scores),
            "",
            f"accuracy        {scores.accuracy:8.2%}  {scores.correct:,} of {scores.total:,}",
            f"{title:<16}{scores.f1:8.2%}  precision {scores.precision:.2%}, recall {scores.recall:.2%}",
            _sentence_line(scores),
        ]
    )


def _class_lines(scores: LabelScores) -> list[str]:
    """Return a table with a row for each class or type of span. Of very many, it has the most frequent."""
    shown = sorted(scores.per_class, key=lambda name: -scores.per_class[name].support)[:_MAX_CLASS_ROWS]
    rows = [["span" if scores.average == "spans" else "class", "precision", "recall", "F1", "support"]]
    for name in sorted(shown):
        own = scores.per_class[name]
        rows.append([name, f"{own.precision:.2%}", f"{own.recall:.2%}", f"{own.f1:.2%}", f"{own.support:,}"])
    lines = format_table(rows, right=range(1, 5))
    if hidden := len(scores.per_class) - len(shown):
        lines.append(f"and {hidden:,} rarer ones, which --json has")
    return lines


def _confusion_lines(scores: LabelScores) -> list[str]:
    """Return the confusion matrix or, if it has too many labels to read, its largest errors."""
    confusion = scores.confusion
    labels = sorted({*confusion, *(label for row in confusion.values() for label in row)})
    if len(labels) <= _MAX_MATRIX_LABELS:
        rows = [["true \\ predicted", *(str(number) for number in range(1, len(labels) + 1))]]
        for number, true in enumerate(labels, 1):
            rows.append([f"{number:>2} {true}", *(str(confusion.get(true, {}).get(label, ".")) for label in labels)])
        return format_table(rows, right=range(1, len(labels) + 1))
    errors = [(true, label, count) for true, row in confusion.items() for label, count in row.items() if label != true]
    errors.sort(key=lambda error: -error[2])
    rows = [[true, label, f"{count:,}"] for true, label, count in errors[:_NUM_CONFUSIONS]]
    table = format_table([["true", "predicted", "count"], *rows], right=[2])
    return ["the most frequent confusions; --json has the whole matrix", *table]


def _sentence_line(scores: TextScores | LabelScores) -> str:
    return f"sentence error  {scores.sentence_error:8.2%}  {scores.wrong_sentences:,} of {scores.sentences:,}"


def _rate_line(title: str, errors: Errors) -> str:
    kinds = f"{errors.substitutions:,} substituted, {errors.deletions:,} deleted, {errors.insertions:,} inserted"
    return f"{title:<16}{errors.rate:8.2%}  {errors.errors:,} of {errors.total:,}: {kinds}"


def _alignment_lines(example: Example) -> list[str]:
    """Return an alignment as rows of reference, hypothesis and edits, wrapped to the width of the report."""
    titles = ["  ref ", "  hyp ", "      "]
    lines, rows = [example.name], titles
    for reference, hypothesis, mark in example.alignment:
        width = max(display_width(reference), display_width(hypothesis))
        if rows is not titles and display_width(rows[0]) + width > _WIDTH:
            lines, rows = lines + rows, titles
        cells = (reference or "*" * width, hypothesis or "*" * width, mark)
        rows = [f"{row} {cell}{' ' * (width - display_width(cell))}" for row, cell in zip(rows, cells, strict=True)]
    return [*(line.rstrip() for line in lines + rows), ""]
