"""Find the spans that tags in the schemes BIO, BIOES and BILOU mark."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

_SPAN_TAG = re.compile(r"([BIESLU])(?:-(.+))?")
_BEGINS, _ENDS = "BSU", "ELSU"


class Span(NamedTuple):
    """The tokens from `start` up to but not including `end`. `type` is "" for tags such as a plain "B"."""

    type: str
    start: int
    end: int


def are_span_tags(tags: Collection[str]) -> bool:
    """Return whether a set of tags marks spans: each is "O" or like "B-PER", and they are not just any letters."""
    inside = [tag for tag in tags if tag != "O"]
    return all(map(_SPAN_TAG.fullmatch, inside)) and any(tag == "B" or "-" in tag for tag in inside)


def stray_tags(counts: Mapping[str, int]) -> set[str]:
    """Return the tags that break a scheme of spans which nearly all others follow, such as a mistyped "o"."""
    stray = {tag for tag in counts if tag != "O" and not _SPAN_TAG.fullmatch(tag)}
    regular = counts.keys() - stray
    are_rare = sum(counts[tag] for tag in stray) <= 0.05 * sum(counts[tag] for tag in regular - {"O"})
    return stray if are_rare and are_span_tags(regular) else set()


def stray_tag_problem(tag: str) -> str:
    return f'has the tag "{tag}", whereas the others mark spans, like "B-PER" and "O". Correct it.'


def find_spans(tags: Sequence[str]) -> list[Span]:
    """Return a sentence's spans, by the rules of the CoNLL shared tasks.

    An "I" or "E" that continues no span of its type begins one. A tag of any other form is outside all spans.
    """
    spans: list[Span] = []
    open_type = None
    for position, tag in enumerate(tags):
        match = _SPAN_TAG.fullmatch(tag)
        if not match:
            open_type = None
            continue
        prefix, span_type = match[1], match[2] or ""
        if prefix in _BEGINS or span_type != open_type:
            spans.append(Span(span_type, position, position + 1))
        else:
            spans[-1] = spans[-1]._replace(end=position + 1)
        open_type = None if prefix in _ENDS else span_type
    return spans
