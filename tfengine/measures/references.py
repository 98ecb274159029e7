"""Read references from a config's dataset: the original text where a corpus has it, or else the spelled labels."""

import logging
import reprlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from tfengine.data import Dataset
from tfengine.data.corpora.corpus import Corpus
from tfengine.data.corpora.detokenizer import Detokenizer
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.ragged import Array
from tfengine.errors import DataError, nearest, suggest

log = logging.getLogger(__name__)
LOST_WORD = "\ufffd"
"""Replaces the unknown label in a reference whose original text is not available, so that no hypothesis matches."""


def check_has_references(dataset: Dataset, key: str) -> None:
    """Raise a `DataError` unless the key holds labels or text, for all parts of the dataset."""
    if key not in dataset.get_data_keys() or key in dataset.absent_keys():
        raise DataError(f'dataset "{dataset.name}": has nothing for the key "{key}". Give data with references.')
    if not dataset.tensor(key).sparse and dataset.tensor(key).dtype != "string":
        raise DataError(f'dataset "{dataset.name}": the key "{key}" holds no labels. Name another with ++target KEY.')
    if part := dataset.incomplete_keys().get(key):
        raise DataError(
            f'dataset "{part}": lacks the key "{key}", so it has no references. Search and score without it.'
        )


def check_labels_are_known(name: str, references: Sequence[Sequence[str]], vocabulary: Vocabulary) -> None:
    """Warn of the classes or tags of the dataset `name` that the model lacks. Raise if it lacks all of them."""
    counts = Counter(label for labels in references for label in labels)
    unknown = Counter({label: count for label, count in counts.items() if label not in vocabulary.ids})
    if not unknown:
        return
    ((label, _),) = unknown.most_common(1)
    example = f"such as {reprlib.repr(label)}"
    if len(unknown) == len(counts):
        hint = suggest(label, vocabulary.labels, most=8)
        raise DataError(f'dataset "{name}": the model has none of its labels, {example}. {hint}')
    meant = nearest(label, vocabulary.labels, cutoff=0.9)
    log.warning(
        f'dataset "{name}": {unknown.total()} of {counts.total()} references count as errors, since the model lacks '
        f"their labels, {example}." + (f' Did you mean "{meant}"?' if meant else "")
    )


def label_names(ids: Sequence[int], vocabulary: Vocabulary | None) -> list[str]:
    """Return the name of each label, without those at the positions of the vocabulary's `seq_postfix`."""
    if not vocabulary:
        return [str(index) for index in ids]
    kept = ids[: max(len(ids) - len(vocabulary.postfix), 0)]
    return [vocabulary.labels[index] if 0 <= index < len(vocabulary.labels) else str(index) for index in kept]


class ReferenceReader:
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
            written = [dataset.text_of(index, key) for index in indices]
            return [self._detokenizer.as_reference(text, dataset.vocabularies[key]) for text in written]
        values = [np.atleast_1d(seq[key]).tolist() for seq in dataset.get_seqs(seq_idx)]
        if dataset.tensor(key).dtype == "string":
            return [" ".join(map(str, words)) for words in values]
        return [self._text(tag, labels) for tag, labels in zip(dataset.get_tags(seq_idx), values, strict=True)]

    def labels(self, seq_idx: Array) -> list[Sequence[str]]:
        """Return the references of the sequences at these positions [N] as the names of their classes or tags."""
        dataset, key, vocabulary = self._dataset, self._key, self._detokenizer.vocabulary
        if isinstance(dataset, Corpus) and key in dataset.vocabularies:
            return [dataset.vocabularies[key].split(text) for text in self.texts(seq_idx)]
        found: list[Sequence[str]] = []
        for tag, seq in zip(dataset.get_tags(seq_idx), dataset.get_seqs(seq_idx), strict=True):
            ids = np.atleast_1d(seq[key]).tolist()
            if vocabulary and vocabulary.unknown_label_id in ids:
                found.append(vocabulary.split(self._text(tag, ids)))
            else:
                found.append(label_names(ids, vocabulary))
        return found

    def _text(self, tag: str, labels: list[int]) -> str:
        """Return the original text that gives these labels, or else the labels as text."""
        vocabulary = self._detokenizer.vocabulary
        if not vocabulary:
            return self._detokenizer.text(labels)
        for corpus, own_key, index in self._sources.get(tag, ()):
            with suppress(DataError):  # a wrapper may have changed the labels, or taken another part's
                text = corpus.text_of(index, own_key)
                if vocabulary.get_seq(text) == labels:
                    return self._detokenizer.as_reference(text, vocabulary)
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
