"""`tools/calculate-word-error-rate.py`: the word error rate of a search's output in the format "py"."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tfengine.commands.arguments import is_config
from tfengine.commands.returnn_tools.datasets import check_key, open_dataset_job, sequences_of
from tfengine.commands.score.hypotheses import read_hypotheses
from tfengine.errors import DataError
from tfengine.inference.hypotheses import edit_distance


@dataclass(frozen=True)
class SentenceErrors:
    tag: str
    errors: int
    reference_words: int


def read_texts(path: str) -> dict[str, str]:
    """Read a Python dict of texts by tag. Of a beam, the first hypothesis counts."""
    found = read_hypotheses(path, "py")
    return dict(zip(found.taggings[0], found.texts, strict=True))


def references_from_file(path: str, first: int, last: int) -> dict[str, str]:
    """Return the references `first` to `last`, inclusive, counted from the shortest text. -1 is the end."""
    by_length = sorted(read_texts(path).items(), key=lambda item: len(item[1]))
    return dict(by_length[first : None if last < 0 else last + 1])


def references_from_dataset(source: str, key: str, first: int, last: int) -> dict[str, str]:
    """Return the texts in `key` by tag. `source` is a dataset, or a config whose search data is then used."""
    with open_dataset_job(source) as job:
        spec = job.settings.output.search_data if is_config(source) else "train"
        dataset = job.datasets.for_reading("search_data", spec, has_targets=True)
        check_key(dataset, key)
        if dataset.tensor(key).dtype != "string":
            raise DataError(f'dataset "{dataset.name}": the key "{key}" holds no text. Use tfengine score for labels.')
        dataset.init_seq_order(1)
        return {tag: " ".join(np.ravel(seq[key]).tolist()) for tag, seq in sequences_of(dataset, first, last)}


def sentence_errors(
    hypotheses: Mapping[str, str], references: Mapping[str, str], *, expect_full: bool
) -> Iterator[SentenceErrors]:
    """Yield the word errors of each reference. With `expect_full`, every hypothesis has to have a reference."""
    unscored = [tag for tag in hypotheses if tag not in references]
    if expect_full and unscored:
        raise DataError(
            f'{len(unscored)} hypotheses have no reference, such as "{unscored[0]}". '
            "Score against the data that was searched, or remove --expect_full."
        )
    for tag, reference in references.items():
        if tag not in hypotheses:
            raise DataError(f'the reference "{tag}" has no hypothesis. Score against the data that was searched.')
        ids: dict[str, int] = {}
        wanted = [ids.setdefault(word, len(ids)) for word in reference.split()]
        found = [ids.setdefault(word, len(ids)) for word in hypotheses[tag].split()]
        yield SentenceErrors(tag, edit_distance(found, wanted), len(wanted))
