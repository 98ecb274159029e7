"""Compute error rates with jiwer, and BLEU and chrF with sacrebleu."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfengine.errors import DataError
from tfengine.extras import import_extra
from tfengine.measures.bleu import Tokenizer, bleu, tokenizer_for
from tfengine.progress import count_progress

_BLOCK = 500
_EDITS = ("substitutions", "deletions", "insertions")
_MARKS = {"equal": "", "substitute": "S", "delete": "D", "insert": "I"}


class Pair(NamedTuple):
    name: str
    reference: str
    hypothesis: str


@dataclass(frozen=True)
class Errors:
    """An error rate, with its edits and the `total` number of words or characters in the references."""

    rate: float
    errors: int
    total: int
    substitutions: int
    deletions: int
    insertions: int


@dataclass(frozen=True)
class Example:
    """One sentence with its number of word errors and its alignment."""

    name: str
    errors: int
    alignment: list[tuple[str, str, str]]
    """Triples of a reference word, a hypothesis word, and the edit: "S", "D", "I", or "" if they are equal."""


@dataclass(frozen=True)
class TextScores:
    sentences: int
    wrong_sentences: int
    sentence_error: float
    words: Errors
    characters: Errors
    bleu: float | None
    chrf: float
    signatures: dict[str, str]
    examples: list[Example]


def import_libraries(needed_by: str = "tfengine score") -> tuple[Any, Any]:
    """Import and return jiwer and sacrebleu."""
    jiwer, sacrebleu = (
        import_extra(name, "score", needed_by, install="jiwer sacrebleu") for name in ("jiwer", "sacrebleu")
    )
    return jiwer, sacrebleu


def compare_texts(
    pairings: Sequence[Sequence[Pair]], num_examples: int, tokenizer: Tokenizer | None = None
) -> TextScores:
    """Return the error rates, BLEU and chrF, with the `num_examples` sentences that have the most word errors.

    Each pairing has the same hypotheses in the same order, with another set of references. Error rates use each
    sentence's reference with the fewest word errors.
    """
    jiwer, sacrebleu = import_libraries()
    pairs = [_closest_reference(jiwer, choices) for choices in zip(*pairings, strict=True)]
    references, hypotheses = [pair.reference for pair in pairs], [pair.hypothesis for pair in pairs]
    if not any(references):
        raise DataError("the references hold no word, so there is no error rate. Check their file or column.")
    words, characters, examples = Counter[str](), Counter[str](), list[Example]()
    with count_progress("aligning", len(pairs)) as advance:
        for start in range(0, len(pairs), _BLOCK):
            block = slice(start, start + _BLOCK)
            aligned = jiwer.process_words(references[block], hypotheses[block])
            words.update(_counts(aligned))
            characters.update(_counts(jiwer.process_characters(references[block], hypotheses[block])))
            chunks = zip(pairs[block], aligned.alignments, strict=True)
            examples += [_align(pair, steps) for pair, steps in chunks if pair.reference != pair.hypothesis]
            examples = heapq.nlargest(num_examples, examples, key=lambda example: example.errors)
            advance(len(pairs[block]))
    reference_sets = [list(map(_reference_for_sacrebleu, pairing, pairs)) for pairing in pairings]
    with count_progress("BLEU and chrF", 2) as advance:
        bleu_score, signature = bleu(sacrebleu, hypotheses, reference_sets, tokenizer or tokenizer_for(references))
        advance(1)
        chrf = sacrebleu.CHRF()
        chrf_score = chrf.corpus_score(hypotheses, reference_sets).score
        advance(1)
    wrong = sum(1 for pair in pairs if pair.reference != pair.hypothesis)
    return TextScores(
        sentences=len(pairs),
        wrong_sentences=wrong,
        sentence_error=wrong / len(pairs),
        words=_error_rate(words),
        characters=_error_rate(characters),
        bleu=bleu_score,
        chrf=chrf_score,
        signatures={"bleu": signature, "chrf": str(chrf.get_signature())},
        examples=examples,
    )


def _reference_for_sacrebleu(pair: Pair, closest: Pair) -> str | None:
    """Return the pair's reference. An empty one counts as missing (None), unless its sentence has no other."""
    if not pair.reference and closest.reference:
        return None
    return pair.reference


def _closest_reference(jiwer: Any, choices: Sequence[Pair]) -> Pair:
    """Return the pair with the fewest word errors among those of one hypothesis. Empty references come last."""

    def errors(pair: Pair) -> int:
        aligned = jiwer.process_words(pair.reference, pair.hypothesis)
        return sum(getattr(aligned, name) for name in _EDITS)

    given = [pair for pair in choices if pair.reference] or choices[:1]
    return given[0] if len(given) == 1 else min(given, key=errors)


def _counts(aligned: Any) -> dict[str, int]:
    return {name: getattr(aligned, name) for name in ("hits", *_EDITS)}


def _error_rate(counts: Counter[str]) -> Errors:
    edits = {name: counts[name] for name in _EDITS}
    total = counts["hits"] + counts["substitutions"] + counts["deletions"]
    return Errors(sum(edits.values()) / total, sum(edits.values()), total, **edits)


def _align(pair: Pair, chunks: Sequence[Any]) -> Example:
    """Return a pair's word-by-word alignment, from jiwer's chunks."""
    reference, hypothesis, alignment = pair.reference.split(), pair.hypothesis.split(), []
    for chunk in chunks:
        wanted = reference[chunk.ref_start_idx : chunk.ref_end_idx]
        found = hypothesis[chunk.hyp_start_idx : chunk.hyp_end_idx]
        both = zip(wanted or [""] * len(found), found or [""] * len(wanted), strict=True)
        alignment += [(one, other, _MARKS[chunk.type]) for one, other in both]
    return Example(pair.name, sum(1 for *_, mark in alignment if mark), alignment)
