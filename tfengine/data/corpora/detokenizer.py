"""Turn label ids into text, and find the vocabulary of any dataset's key."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tfengine.data.base.dataset import Dataset
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.corpora.vocabularies.vocabulary import NamedLabels, Utf8ByteTargets


def vocabulary_of(dataset: Dataset, key: str) -> Vocabulary | None:
    """Return the vocabulary that made the key's labels, or else one from their names. None if they have no names."""
    names = dataset.labels.get(key)
    if not names:
        return None
    return _own_vocabulary(dataset, key) or vocabulary_from_names(names)


def end_labels(dataset: Dataset) -> dict[str, int]:
    """Return, by key, the label that the dataset's vocabulary appends to every sequence."""
    return end_labels_by_key({key: found for key in dataset.labels if (found := _own_vocabulary(dataset, key))})


def end_labels_by_key(vocabularies: Mapping[str, Vocabulary]) -> dict[str, int]:
    """Return, by key, the label that the vocabulary appends to every sequence, where there is one."""
    return {key: found.end_label_id for key, found in vocabularies.items() if found.end_label_id is not None}


def _own_vocabulary(dataset: Dataset, key: str) -> Vocabulary | None:
    vocabulary = dataset.vocabularies.get(key)
    return vocabulary if vocabulary and vocabulary.labels == list(dataset.labels[key]) else None


def vocabulary_from_names(names: Sequence[str]) -> Vocabulary:
    """Return a vocabulary for labels of which only the names are known. It recognises the 256 bytes."""
    return Utf8ByteTargets() if list(names) == list(map(chr, range(256))) else NamedLabels(names)


@dataclass(frozen=True)
class Detokenizer:
    """Turns label ids into text, for predict, search, score and exports. Labels without names become numbers."""

    vocabulary: Vocabulary | None
    end_labels: Collection[int] = ()
    """The labels at which the network's loop stops."""
    prefix: Sequence[Collection[int]] = ()
    """For each of the first steps of the network's search, the labels that it forces. They are no part of the text."""

    def tokens(self, ids: Sequence[int]) -> list[int]:
        """Return the ids without the forced prefix, and without those for start, end and padding."""
        kept = self._content_ids(ids)
        return kept[:-1] if kept and kept[-1] == ids[-1] and kept[-1] in self.end_labels else kept

    def text(self, ids: Sequence[int]) -> str:
        """Return the text of the ids, with subword pieces merged."""
        return self._join(self.tokens(ids), keep_pieces=False)

    def pieces(self, ids: Sequence[int]) -> str:
        """Return the text for RETURNN's file formats, which keep subword pieces and the label of `include_eos`."""
        return self._join(self._content_ids(ids), keep_pieces=True)

    def after_prefix(self, ids: Sequence[int]) -> Sequence[int]:
        """Return the ids without the forced prefix, if they begin with it."""
        has_prefix = all(label in forced for label, forced in zip(ids, self.prefix, strict=False))
        return ids[len(self.prefix) :] if has_prefix else ids

    def as_reference(self, text: str, vocabulary: Vocabulary) -> str:
        """Return a corpus's text as a perfect model would give it: without the forced prefix, if it spells that out."""
        text = vocabulary.as_reference(text)
        symbols = vocabulary.split(text)[: len(self.prefix)] if self.prefix else []
        if not symbols or self.after_prefix([vocabulary.ids.get(symbol, -1) for symbol in symbols]):
            return text
        return text.removeprefix(vocabulary.join(symbols)).lstrip()

    def _content_ids(self, ids: Sequence[int]) -> list[int]:
        ids = self.after_prefix(ids)
        return self.vocabulary.content_ids(ids) if self.vocabulary else list(ids)

    def _join(self, ids: Sequence[int], *, keep_pieces: bool) -> str:
        names = self.vocabulary.labels if self.vocabulary else []
        symbols = [names[index] if 0 <= index < len(names) else str(index) for index in ids]
        # An alignment has a blank beyond the vocabulary, and is no text.
        if not self.vocabulary or not all(0 <= index < len(names) for index in ids):
            return " ".join(symbols)
        if keep_pieces and self.vocabulary.writes_pieces:
            return " ".join(symbols)
        return self.vocabulary.join(symbols)
