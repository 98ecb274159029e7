"""Read the references of `tfengine score` from a config's dataset."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfengine.commands.score.pairing import Texts
from tfengine.data import Dataset
from tfengine.data.corpora.corpus import input_text
from tfengine.data.corpora.detokenizer import Detokenizer
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.placement import EVERY_SEQ
from tfengine.measures.references import ReferenceReader, check_has_references
from tfengine.progress import count_progress


def references_from_dataset(dataset: Dataset, key: str, detokenizer: Detokenizer) -> Texts:
    """Return the references in `key` for the whole dataset, in corpus order, which is the order of a search."""
    check_has_references(dataset, key)
    dataset.set_placement(EVERY_SEQ)
    dataset.init_seq_order(1)
    source, texts, tags = f'dataset "{dataset.name}"', list[str](), list[str]()
    reader = ReferenceReader(dataset, key, detokenizer)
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
                    case {"value": [*labels]}:
                        found.update(labels)
                    case {"value": "end_label"}:
                        found.add((vocabulary and vocabulary.likely_end_label_id) or 0)
    return found


def prefix_in(network: Mapping[str, Any]) -> list[Sequence[int]]:
    """Return the labels that the network's search allows in each step of its forced prefix."""
    for layer in (layer for layer in network.values() if isinstance(layer, Mapping)):
        match layer.get("unit"):
            case {"output": {"prefix": [*entries]}}:
                return [entry if isinstance(entry, Sequence) else [entry] for entry in entries]
    return []
