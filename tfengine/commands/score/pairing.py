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
    return [Pair(named.name_of(index), references.texts[index], hypotheses.texts[index]) for index in range(count)]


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
    _check_inputs(hypotheses, references, tags)
    wanted = dict(zip(tags, references.texts, strict=True))
    return [Pair(tag, wanted[tag], text) for tag, text in found.items()]


def _check_inputs(hypotheses: Texts, references: Texts, tags: Sequence[str]) -> None:
    """Raise if the hypotheses were made for other inputs. Tags that only number the rows would not reveal that."""
    if not (hypotheses.inputs and references.inputs):
        return
    searched = dict(zip(hypotheses.taggings[0], hypotheses.inputs[0], strict=True))

    def differing(inputs: Sequence[str | None]) -> list[str]:
        pairs = zip(tags, inputs, strict=True)
        return [tag for tag, text in pairs if None not in (text, searched[tag]) and text != searched[tag]]

    if wrong := min(map(differing, references.inputs), key=len):
        raise DataError(
            f'{len(wrong)} of the hypotheses in {hypotheses.source} are for another "input" than {references.source} '
            f"has: {_format_names(wrong)}. Score against the data that was searched."
        )


def _format_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(f'"{name}"' for name in names[:_MAX_LISTED]) + more
