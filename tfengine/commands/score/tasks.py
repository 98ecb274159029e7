"""Decide whether `tfengine score` compares classes, tags or text, and take the measures of that task."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from tfengine.data import Dataset
from tfengine.data.corpora.detokenizer import Detokenizer, end_labels
from tfengine.errors import DataError, UserError
from tfengine.inference.heads import find_head
from tfengine.inference.measuring import task_of
from tfengine.measures.bleu import Tokenizer
from tfengine.measures.labels import LabelPair, compare_labels
from tfengine.measures.results import Measures
from tfengine.measures.spans import are_span_tags, stray_tags
from tfengine.measures.text import Errors, Pair, compare_texts
from tfengine.runtime.job import Job
from tfengine.runtime.network_setup import extern_data_of

log = logging.getLogger(__name__)
ScoredTask = Literal["classes", "tags", "text"]
_UNIVERSAL_POS_TAGS = {
    *("ADJ", "ADP", "ADV", "AUX", "CCONJ", "DET", "INTJ", "NOUN", "NUM", "PART", "PRON", "PROPN", "PUNCT", "SCONJ"),
    *("SYM", "VERB", "X"),
}
_TAG_COLUMNS = ("tags", "pos", "upos", "xpos", "postags", "ner", "nertags", "chunk", "chunktags")
_CLASS_COLUMNS = ("label", "class", "category", "intent")


def task_of_model(job: Job, dataset: Dataset, detokenizer: Detokenizer) -> ScoredTask | None:
    """Return the task of the config's network, or None if that does not tell."""
    if not job.settings.network.network:
        return None
    try:
        head = find_head(job, extern_data_of(job, dataset), end_labels(dataset))
    except UserError as error:  # scoring needs no working network
        log.warning(f"the network does not tell the kind of task, so the references decide: {error}")
        return None
    if head.target != job.settings.network.target:
        return None
    task = task_of(head, detokenizer.vocabulary)
    return "text" if task == "language model" else task


def task_of_references(pairs: Sequence[Pair], column: str) -> ScoredTask:
    """Return the task that the references suggest. `column` is the plain name of their column, or empty."""
    lengths = [len(pair.reference.split()) for pair in pairs]
    counts = Counter(token for pair in pairs for token in pair.reference.split())
    tokens = counts.keys() - stray_tags(counts)
    are_known_tags = are_span_tags(tokens) or (len(tokens) > 1 and tokens <= _UNIVERSAL_POS_TAGS)
    if max(lengths, default=0) > 1 and (are_known_tags or column in _TAG_COLUMNS):
        return "tags"
    do_repeat = 2 * len({pair.reference for pair in pairs}) <= len(pairs)
    is_one_word = set(lengths) == {1}
    if column in _CLASS_COLUMNS and (is_one_word or do_repeat):
        return "classes"
    is_one_word_each = is_one_word and all(len(pair.hypothesis.split()) == 1 for pair in pairs)
    return "classes" if is_one_word_each and do_repeat else "text"


def measure_pairs(
    task: ScoredTask,
    pairings: Sequence[Sequence[Pair]],
    detokenizer: Detokenizer,
    num_examples: int,
    tokenizer: Tokenizer | None,
) -> Measures:
    """Return the task's measures. Each pairing has the same hypotheses, with another set of references."""
    if task == "text":
        return Measures.of_text(compare_texts(pairings, num_examples, tokenizer))
    if len(pairings) > 1:
        raise UserError(f"{task} have one set of references, but {len(pairings)} are given. Or pass --task text.")
    if tokenizer:
        raise UserError(f"--tokenize is for BLEU, which {task} do not get. Remove it, or pass --task text.")
    if task == "tags":
        return _measure_tags(pairings[0], detokenizer)
    pairs = [LabelPair(pair.name, [pair.reference], [pair.hypothesis]) for pair in pairings[0]]
    classes = Measures.of_labels(compare_labels(pairs, may_have_spans=False))
    # Classes may be single spoken words, so the JSON has their error rates too.
    as_text = Measures.of_text(compare_texts(pairings, num_examples))
    return Measures({**as_text.fields, **classes.fields, "bleu": None}, classes.report)


def _measure_tags(texts: Sequence[Pair], detokenizer: Detokenizer) -> Measures:
    split = detokenizer.vocabulary.split if detokenizer.vocabulary else str.split
    pairs = [LabelPair(pair.name, split(pair.reference), split(pair.hypothesis)) for pair in texts]
    try:
        scores = compare_labels(pairs, may_have_spans=True)
    except DataError as error:
        raise DataError(f"{error} To align them as words instead, pass --task text.") from None
    tags, wrong = Measures.of_labels(scores), scores.total - scores.correct
    words = Errors(wrong / scores.total, wrong, scores.total, substitutions=wrong, deletions=0, insertions=0)
    fields = {"words": dataclasses.asdict(words), "characters": None, "signatures": {}, "examples": [], **tags.fields}
    return Measures(fields, tags.report)
