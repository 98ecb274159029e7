"""Read references from a config's dataset: the original text where a corpus has it, or else the spelled labels."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tfengine.commands.score.pairing import Texts
from tfengine.data import Dataset
from tfengine.data.corpora.corpus import Corpus, input_text
from tfengine.data.corpora.detokenizer import Detokenizer
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.placement import EVERY_SEQ
from tfengine.data.ragged import Array
from tfengine.errors import DataError
from tfengine.progress import count_progress

LOST_WORD = "\ufffd"
"""Replaces the unknown label in a reference whose original text is not available, so that no hypothesis matches."""


def references_from_dataset(dataset: Dataset, key: str, detokenizer: Detokenizer) -> Texts:
    """Return the references in `key` for the whole dataset, in corpus order, which is the order of a search."""
    if not dataset.tensor(key).sparse and dataset.tensor(key).dtype != "string":
        raise DataError(f'dataset "{dataset.name}": the key "{key}" holds no labels. Name another with ++target KEY.')
    if part := dataset.incomplete_keys().get(key):
        raise DataError(
            f'dataset "{part}": lacks the key "{key}", so it has no references. Search and score without it.'
        )
    dataset.set_placement(EVERY_SEQ)
    dataset.init_seq_order(1)
    source, texts, tags = f'dataset "{dataset.name}"', list[str](), list[str]()
    reader = _ReferenceReader(dataset, key, detokenizer)
    with count_progress(f"reading {source}", dataset.num_seqs if dataset.knows_num_seqs else None) as advance:
        for seq_idx, _ in dataset.length_groups():
            tags += dataset.get_tags(seq_idx)
            texts += reader.texts(seq_idx)
            advance(len(seq_idx))
    corpus_indices = dataset.get_current_seq_order() if dataset.knows_num_seqs else np.arange(len(tags))
    order = np.argsort(corpus_indices, kind="stable")
    indices = np.sort(corpus_indices).tolist()
    inputs = [input_text(dataset, index) for index in indices]
    return Texts(source, [texts[at] for at in order], [[tags[at] for at in order]], [inputs])


class _ReferenceReader:
    """Turns a dataset's labels back into text. It prefers the original text, which has no unknown labels."""

    def __init__(self, dataset: Dataset, key: str, detokenizer: Detokenizer) -> None:
        self._dataset, self._key, self._detokenizer = dataset, key, detokenizer
        self._sources: dict[str, list[tuple[Corpus, str, int]]] = defaultdict(list)
        """For each tag, the (corpus, key, index) inside a wrapper dataset that its labels may have come from."""
        for corpus in _corpora_inside(dataset):
            for own_key in _keys_with_vocabulary(corpus, detokenizer.vocabulary):
                for index, tag in enumerate(corpus.get_all_tags()):
                    self._sources[tag].append((corpus, own_key, index))

    def texts(self, seq_idx: Array) -> list[str]:
        """Return the references of the sequences at these positions [N] of the epoch."""
        dataset, key = self._dataset, self._key
        if isinstance(dataset, Corpus) and key in dataset.vocabularies:
            indices = dataset.get_current_seq_order()[seq_idx].tolist()
            return [dataset.vocabularies[key].as_reference(dataset.text_of(index, key)) for index in indices]
        values = [np.atleast_1d(seq[key]).tolist() for seq in dataset.get_seqs(seq_idx)]
        if dataset.tensor(key).dtype == "string":
            return [" ".join(map(str, words)) for words in values]
        return [self._text(tag, labels) for tag, labels in zip(dataset.get_tags(seq_idx), values, strict=True)]

    def _text(self, tag: str, labels: list[int]) -> str:
        """Return the original text that gives these labels, or else the labels as text."""
        vocabulary = self._detokenizer.vocabulary
        if not vocabulary:
            return self._detokenizer.text(labels)
        for corpus, own_key, index in self._sources.get(tag, ()):
            with suppress(DataError):  # a wrapper may have changed the labels, or taken another part's
                text = corpus.text_of(index, own_key)
                if vocabulary.get_seq(text) == labels:
                    return vocabulary.as_reference(text)
        text, unknown = self._detokenizer.text(labels), vocabulary.unknown_label_id
        if unknown is None or unknown not in labels:
            return text
        return text.replace(vocabulary.join([vocabulary.labels[unknown]]).strip(), LOST_WORD)


def _corpora_inside(dataset: Dataset) -> Iterator[Corpus]:
    for part in dataset.nested():
        if isinstance(part, Corpus):
            yield part
        else:
            yield from _corpora_inside(part)


def _keys_with_vocabulary(corpus: Corpus, vocabulary: Vocabulary | None) -> Sequence[str]:
    """Return the corpus's keys that have the vocabulary's labels. A key with that very vocabulary comes first."""
    keys = [key for key, own in corpus.vocabularies.items() if vocabulary and own.labels == vocabulary.labels]
    return sorted(keys, key=lambda key: corpus.vocabularies[key] is not vocabulary)


def end_labels_in(network: Mapping[str, Any], vocabulary: Vocabulary | None) -> set[int]:
    """Return the labels at which the network's loops stop."""
    found: set[int] = set()
    for layer in (layer for layer in network.values() if isinstance(layer, Mapping)):
        for inner in (layer.get("unit"), layer.get("subnetwork")):
            if isinstance(inner, Mapping):
                found |= end_labels_in(inner, vocabulary)
                match inner.get("end"):
                    case {"value": int(label)}:
                        found.add(label)
                    case {"value": "end_label"}:
                        found.add((vocabulary and vocabulary.likely_end_label_id) or 0)
    return found
