"""Error rates by jiwer, and BLEU and chrF by sacrebleu."""

import heapq
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfengine.errors import DataError
from tfengine.extras import import_extra
from tfengine.progress import counting
from tfengine.scoring.texts import Pair

_BLOCK = 500
_EDITS = ("substitutions", "deletions", "insertions")
_MARKS = {"equal": "", "substitute": "S", "delete": "D", "insert": "I"}


@dataclass(frozen=True)
class Errors:
    rate: float
    errors: int
    total: int
    substitutions: int
    deletions: int
    insertions: int


@dataclass(frozen=True)
class Example:
    name: str
    errors: int
    alignment: list[tuple[str, str, str]]
    """A word of the reference, one of the hypothesis, and S, D, I or nothing."""


@dataclass(frozen=True)
class Scores:
    sentences: int
    wrong_sentences: int
    sentence_error: float
    words: Errors
    characters: Errors
    bleu: float
    chrf: float
    signatures: dict[str, str]
    examples: list[Example]


def import_libraries() -> tuple[Any, Any]:
    jiwer, sacrebleu = (
        import_extra(name, "score", "tfengine score", install="jiwer sacrebleu") for name in ("jiwer", "sacrebleu")
    )
    return jiwer, sacrebleu


def normalized(text: str, *, lowercase: bool, merge_pieces: bool) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if merge_pieces:
        text = text.replace(" ", "").replace("\u2581", " ") if "\u2581" in text else f"{text} ".replace("@@ ", "")
    return " ".join((text.lower() if lowercase else text).split())


def score(pairs: Sequence[Pair], num_examples: int) -> Scores:
    """The examples are the pairs with the most word errors."""
    jiwer, sacrebleu = import_libraries()
    references, hypotheses = [pair.reference for pair in pairs], [pair.hypothesis for pair in pairs]
    if not any(references):
        raise DataError("the references hold no word, so there is no error rate. Check their file or column.")
    words, characters, examples = Counter[str](), Counter[str](), list[Example]()
    with counting("aligning", len(pairs)) as advance:
        for start in range(0, len(pairs), _BLOCK):
            block = slice(start, start + _BLOCK)
            aligned = jiwer.process_words(references[block], hypotheses[block])
            words.update(_counts(aligned))
            characters.update(_counts(jiwer.process_characters(references[block], hypotheses[block])))
            chunks = zip(pairs[block], aligned.alignments, strict=True)
            examples += [_example(pair, steps) for pair, steps in chunks if pair.reference != pair.hypothesis]
            examples = heapq.nlargest(num_examples, examples, key=lambda example: example.errors)
            advance(len(pairs[block]))
    metrics, values = {"bleu": sacrebleu.BLEU(force=True), "chrf": sacrebleu.CHRF()}, {}
    with counting("BLEU and chrF", len(metrics)) as advance:
        for name, metric in metrics.items():
            values[name] = metric.corpus_score(hypotheses, [references]).score
            advance(1)
    wrong = sum(pair.reference != pair.hypothesis for pair in pairs)
    return Scores(
        sentences=len(pairs),
        wrong_sentences=wrong,
        sentence_error=wrong / len(pairs),
        words=_errors(words),
        characters=_errors(characters),
        **values,
        signatures={name: str(metric.get_signature()) for name, metric in metrics.items()},
        examples=examples,
    )


def _counts(aligned: Any) -> dict[str, int]:
    return {name: getattr(aligned, name) for name in ("hits", *_EDITS)}


def _errors(counts: Counter[str]) -> Errors:
    edits = {name: counts[name] for name in _EDITS}
    total = counts["hits"] + counts["substitutions"] + counts["deletions"]
    return Errors(sum(edits.values()) / total, sum(edits.values()), total, **edits)


def _example(pair: Pair, chunks: Sequence[Any]) -> Example:
    reference, hypothesis, alignment = pair.reference.split(), pair.hypothesis.split(), []
    for chunk in chunks:
        wanted = reference[chunk.ref_start_idx : chunk.ref_end_idx]
        found = hypothesis[chunk.hyp_start_idx : chunk.hyp_end_idx]
        both = zip(wanted or [""] * len(found), found or [""] * len(wanted), strict=True)
        alignment += [(one, other, _MARKS[chunk.type]) for one, other in both]
    return Example(pair.name, sum(bool(mark) for *_, mark in alignment), alignment)
