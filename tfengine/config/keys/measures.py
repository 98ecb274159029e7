"""The names of the task's own measures, as they appear in config keys and among an epoch's scores."""

import re

MEASURES = ("accuracy", "f1", "wer", "cer", "bleu", "chrf", "perplexity")


def split_measure(name: str) -> tuple[str, str] | None:
    """Return the dataset and the measure in a name such as "dev_bleu", or None if it names a loss or a loss's error."""
    dataset, _, measure = name.rpartition("_")
    is_of_layer = re.search(r"_(score|error)(_|$)", dataset)  # "dev_score_f1" is the loss of a layer "f1"
    return (dataset, measure) if dataset and measure in MEASURES and not is_of_layer else None


def as_cost(name: str, value: float) -> float:
    """Return the value of the score `name` in a form in which lower is better.

    Accuracy and F1 become errors, since a relative change of a figure near 1 says little.
    """
    match split_measure(name):
        case (_, "accuracy" | "f1"):
            return 1 - value
        case (_, "bleu" | "chrf"):
            return -value
    return value
