"""Pair each hypothesis with its reference."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tfengine.errors import DataError
from tfengine.measures.text import Pair

_MAX_LISTED = 5


@dataclass(frozen=True)
class Texts:
    """The hypotheses or the references from one file or dataset, which `source` names."""

    source: str
    texts: Sequence[str]
    taggings: Sequence[Sequence[str]] = ()
    """Candidate lists of tags, each with a tag per text. In a manifest, several columns may have served as tags."""
    inputs: Sequence[Sequence[str | None]] = ()
    """Candidate lists of model inputs, each with an input per text, or None where the input is unknown."""
    column: str = ""
    """The name of the manifest's column that has the texts."""

    def name_of(self, index: int) -> str:
        return self.taggings[0][index] if self.taggings else f"line {index + 1}"


def pair_up(hypotheses: Texts, references: Texts) -> list[Pair]:
    """Pair the texts by tag if both sides have tags, or else by position. Pairs are in the hypotheses' order."""
    if hypotheses.taggings and references.taggings:
        return _by_tag(hypotheses, references)
    count = min(len(hypotheses.texts), len(references.texts))
    for side, role, other in ((references, "references", "hypothesis"), (hypotheses, "hypotheses", "reference")):
        left = [index for index in range(count, len(side.texts)) if side.taggings or side.texts[index]]
        if left:
            raise DataError(
                f"{hypotheses.source} has {len(hypotheses.texts)} hypotheses, but {references.source} has "
                f"{len(references.texts)} references. In their order, these {role} have no {other}: "
                f"{_format_names([side.name_of(index) for index in left])}. Score against the data that was searched."
            )
    named = references if references.taggings else hypotheses
    names = [named.name_of(index) for index in range(count)]
    if hypotheses.inputs:
        _check_inputs(hypotheses, references, names, hypotheses.inputs[0])
    return [Pair(name, references.texts[index], hypotheses.texts[index]) for index, name in enumerate(names)]


def _by_tag(hypotheses: Texts, references: Texts) -> list[Pair]:
    """Pair the texts by the references' tagging that matches best. Repeated and unmatched tags are errors."""
    found = dict(zip(hypotheses.taggings[0], hypotheses.texts, strict=True))
    tags = max(references.taggings, key=lambda tagging: len(found.keys() & tagging))
    for source, tagging in ((hypotheses.source, hypotheses.taggings[0]), (references.source, tags)):
        if repeated := [tag for tag, count in Counter(tagging).items() if count > 1]:
            raise DataError(f"{source}: has more than one text for {_format_names(repeated)}. Keep one for each.")
    known = set(tags)
    unmatched = {
        f"references in {references.source} have no hypothesis": [tag for tag in tags if tag not in found],
        f"hypotheses in {hypotheses.source} have no reference": [tag for tag in found if tag not in known],
    }
    problems = [f"{len(names)} of the {kind}: {_format_names(names)}." for kind, names in unmatched.items() if names]
    if problems:
        raise DataError("\n  ".join([*problems, "Score against the data that was searched."]))
    if hypotheses.inputs:
        searched = dict(zip(hypotheses.taggings[0], hypotheses.inputs[0], strict=True))
        _check_inputs(hypotheses, references, tags, [searched[tag] for tag in tags])
    wanted = dict(zip(tags, references.texts, strict=True))
    return [Pair(tag, wanted[tag], text) for tag, text in found.items()]


def _check_inputs(hypotheses: Texts, references: Texts, names: Sequence[str], searched: Sequence[str | None]) -> None:
    """Raise if the `searched` inputs, in the references' order, are not theirs. Row numbers would not reveal that."""

    def differing(inputs: Sequence[str | None]) -> list[str]:
        return [
            name for name, *pair in zip(names, inputs, searched, strict=False) if None not in pair and len({*pair}) > 1
        ]

    if wrong := min(map(differing, references.inputs), key=len, default=[]):
        raise DataError(
            f'{len(wrong)} of the hypotheses in {hypotheses.source} are for another "input" than {references.source} '
            f"has: {_format_names(wrong)}. Score against the data that was searched."
        )


def _format_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(f'"{name}"' for name in names[:_MAX_LISTED]) + more
