"""Read references from lines of text, from a manifest, or from a dataset."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from tfengine.data import Dataset
from tfengine.data.corpora.columns import cell_text
from tfengine.data.corpora.corpus import located
from tfengine.data.corpora.manifest import ManifestDataset
from tfengine.data.corpora.vocabularies.built import BuiltVocabulary
from tfengine.data.file_content import read_text
from tfengine.data.survey import ASIDE_NAMES, LABEL_NAMES, TEXT_NAMES, Survey, SurveyedColumn, by_name, survey
from tfengine.errors import DataError
from tfengine.progress import counting
from tfengine.scoring.hypotheses import lines_of
from tfengine.scoring.texts import Texts
from tfengine.training.hypotheses import Speller


def from_file(path: str, column: str | None) -> Texts:
    """A manifest is known by its ending, or by a `column` being asked for."""
    if column is None and not re.search(r"\.([ct]sv|jsonl?|ndjson)(\.gz)?$", path, re.IGNORECASE):
        return Texts(path, lines_of(path, read_text(path)))
    table = survey(path, mentioned=[column] if column else [])
    chosen = table.named(column, "--column") if column else _reference_column(table)
    texts = []
    for row, cell in zip(table.rows, chosen.cells, strict=True):
        with located(f'{path}:{row.line}: column "{chosen.name}"'):
            texts.append(cell_text(cell))
    others = [other for other in table.columns.values() if other is not chosen]
    # In a ManifestDataset's own order of preference, and then whatever its "tag_column" may have named.
    usual = [by_name(others, ("seqtag", "tag", "id")), *(other for other in others if other.sort == "audio")]
    numbered = [f"row-{number}" for number in range(len(texts))]
    return Texts(path, texts, [*map(_as_tags, filter(None, usual)), numbered, *map(_as_tags, others)])


def _as_tags(column: SurveyedColumn) -> list[str]:
    return [str(cell).replace("\\", "/") for cell in column.cells]


def _reference_column(table: Survey) -> SurveyedColumn:
    texts = [column for column in table.columns.values() if column.sort in ("text", "numbers") and any(column.cells)]
    main = [column for column in texts if not by_name([column], ASIDE_NAMES)]
    named = [column for column in main if by_name([column], TEXT_NAMES + LABEL_NAMES)]
    # "text" is the input where there is a label or a translation beside it.
    named = [column for column in named if not by_name([column], ("text", "sentence"))] or named
    has_recordings = len(texts) < len(table.columns)
    if len(named) == 1 and not (has_recordings and by_name(main, ("text", "sentence")) not in (None, named[0])):
        return named[0]
    if not named and len(main) in ((1,) if has_recordings else (1, 2)):
        return main[-1]
    listed = ", ".join(f'"{name}"' for name in table.columns)
    raise DataError(f"{table.path}: cannot tell which of {listed} holds the references. Name it with --column.")


def from_dataset(dataset: Dataset, key: str, end_labels: Collection[int]) -> Texts:
    """The first epoch in corpus order, which is what a search writes, and spelled as it spells."""
    if not dataset.tensor(key).sparse and dataset.tensor(key).dtype != "string":
        raise DataError(f'dataset "{dataset.name}": the key "{key}" holds no labels. Name another with ++target KEY.')
    dataset.init_seq_order(1)
    source, texts, tags = f'dataset "{dataset.name}"', list[str](), list[str]()
    with counting(f"reading {source}", dataset.num_seqs if dataset.knows_num_seqs else None) as advance:
        for seq_idx, _ in dataset.stretches():
            tags += dataset.get_tags(seq_idx)
            texts += _texts(dataset, seq_idx, key, end_labels)
            advance(len(seq_idx))
    order = np.argsort(dataset.get_current_seq_order(), kind="stable") if dataset.knows_num_seqs else range(len(tags))
    return Texts(source, [texts[at] for at in order], [[tags[at] for at in order]])


def _texts(dataset: Dataset, seq_idx: np.ndarray, key: str, end_labels: Collection[int]) -> Iterator[str]:
    if isinstance(dataset, ManifestDataset) and isinstance(dataset.vocabularies.get(key), BuiltVocabulary):
        yield from (dataset.text_of(index, key) for index in dataset.get_current_seq_order()[seq_idx].tolist())
        return
    spell = Speller(dataset.labels.get(key))
    for seq in dataset.get_seqs(seq_idx):
        labels = np.atleast_1d(seq[key]).tolist()
        if dataset.tensor(key).dtype == "string":
            yield " ".join(map(str, labels))
        else:
            yield spell(labels[:-1] if labels and labels[-1] in end_labels else labels)


def end_labels_in(network: Mapping[str, Any]) -> set[int]:
    """The labels at which a loop stops, and which its hypotheses therefore lack."""
    found: set[int] = set()
    for layer in (layer for layer in network.values() if isinstance(layer, Mapping)):
        for inner in (layer.get("unit"), layer.get("subnetwork")):
            if isinstance(inner, Mapping):
                found |= end_labels_in(inner)
                match inner.get("end"):
                    case {"value": int(label)} if not layer.get("include_eos"):
                        found.add(label)
    return found
