"""Find the vocabulary of any dataset's key, so that all commands turn its labels into the same text."""

from collections.abc import Sequence

from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.corpora.vocabularies.vocabulary import CharacterTargets, Utf8ByteTargets
from tfengine.data.dataset import Dataset

_USUAL_UNKNOWN_LABELS = ("<unk>", "<UNK>", "UNK", "[UNK]", "[UNKNOWN]")
_MOST_LETTERS = 999  # RETURNN's files have spaces between the labels of a larger alphabet


def vocabulary_of(dataset: Dataset, key: str) -> Vocabulary | None:
    """The one that made the key's labels, or else one from their names. None if they have no names."""
    if not (names := dataset.labels.get(key)):
        return None
    return _own_vocabulary(dataset, key) or vocabulary_from_names(names)


def end_labels(dataset: Dataset) -> dict[str, int]:
    """By key, the label that its vocabulary appends to every sequence."""
    vocabularies = {key: _own_vocabulary(dataset, key) for key in dataset.labels}
    return {key: found.end_label_id for key, found in vocabularies.items() if found and found.end_label_id is not None}


def _own_vocabulary(dataset: Dataset, key: str) -> Vocabulary | None:
    vocabulary = getattr(dataset, "vocabularies", {}).get(key)
    return vocabulary if vocabulary and vocabulary.labels == list(dataset.labels[key]) else None


def vocabulary_from_names(names: Sequence[str]) -> Vocabulary | None:
    """For labels of which only the names are known, as in an HDF file. None if the names do not tell them apart."""
    names = list(names)
    if names == list(map(chr, range(256))):
        return Utf8ByteTargets()
    if len(set(names)) < len(names):
        return None
    are_letters = len(names) <= _MOST_LETTERS and all(len(name) == 1 for name in names)
    unknown = next((name for name in _USUAL_UNKNOWN_LABELS if name in names), None)
    return (CharacterTargets if are_letters else Vocabulary)(labels=names, unknown_label=unknown)
