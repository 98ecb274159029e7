"""Format the report of `tfengine score` as text."""

from tfengine.commands.score.metrics import Errors, Example, Scores
from tfengine.tables import display_width

_WIDTH = 110


def format_scores(scores: Scores) -> str:
    """Return the example alignments, followed by a line for each score."""
    lines = [line for example in scores.examples for line in _alignment_lines(example)]
    bleu = "   none   no reference has four tokens;" if scores.bleu is None else f"{scores.bleu:7.2f}  "
    return "\n".join(
        [
            *lines,
            _rate_line("word error", scores.words),
            _rate_line("character error", scores.characters),
            f"sentence error  {scores.sentence_error:8.2%}  {scores.wrong_sentences:,} of {scores.sentences:,}",
            f"BLEU            {bleu} {scores.signatures['bleu']}",
            f"chrF            {scores.chrf:7.2f}   {scores.signatures['chrf']}",
        ]
    )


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
