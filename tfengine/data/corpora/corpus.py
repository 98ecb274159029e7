"""Functions that the datasets of this package share: parsing their options, and naming the source of an error."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.options.dataset_options import DatasetOptions, dataset_option_errors
from tfengine.data.ragged import Array
from tfengine.errors import DataError
from tfengine.options import option_types, parse_options

T = TypeVar("T")
logger = logging.getLogger("tfengine.data")
_FILE_OPTION = re.compile(r"path|\w+_file|norm_mean|norm_std_dev")


@runtime_checkable
class Corpus(Protocol):
    """A dataset that knows the file and the original text of each sequence."""

    vocabularies: Mapping[str, Any]

    def corpus_tags(self, indices: Array) -> list[str]: ...
    def get_all_tags(self) -> list[str]: ...

    def source_of(self, index: int) -> str:
        """Return the file that holds a sequence, with the line if there is one."""

    def text_of(self, index: int, key: str) -> str:
        """Return the text that a key of `vocabularies` is made from, including symbols that the vocabulary lacks."""


def init_corpus_options(dataset: Dataset, cls: type[T], options: Mapping[str, Any]) -> T:
    """Initialise `dataset` with the options that all datasets have, and return the others, parsed as `cls`."""
    common = option_types(DatasetOptions)
    Dataset.__init__(dataset, **{name: value for name, value in options.items() if name in common})
    own = {name: value for name, value in options.items() if name not in common}
    with dataset_option_errors(dataset.name):
        parsed = parse_options(cls, own, also_known=list(common))
    if own.get("use_cache_manager"):
        # It only copies files to a local disk, and nearly every published config sets it.
        logger.warning('dataset "%s": "use_cache_manager" is not supported. Files are read in place.', dataset.name)
    return parsed


def set_vocabularies(dataset: Dataset, vocabularies: Mapping[str, Vocabulary]) -> None:
    """Set the dataset's `vocabularies`, and its `labels` to match."""
    dataset.vocabularies = vocabularies
    dataset.labels = {key: list(vocabulary.labels) for key, vocabulary in vocabularies.items()}


def files_of_options(options: Mapping[str, Any], vocabularies: Mapping[str, Vocabulary]) -> list[str]:
    """Return the files that a corpus's own options name, and the files of its vocabularies."""
    common = option_types(DatasetOptions)
    own = {name: value for name, value in options.items() if name not in common}
    return [*_find_files(own), *(item.vocab_file for item in vocabularies.values() if item.vocab_file)]


def _find_files(value: Any) -> Iterator[str]:
    """Yield the existing files that an option's value names, at any depth."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            if isinstance(item, Mapping) or _FILE_OPTION.fullmatch(str(name)):
                yield from _find_files(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _find_files(item)
    elif isinstance(value, str | os.PathLike) and os.path.isfile(value):
        yield os.fspath(value)


def refuse_missing_keys(dataset: Dataset, keys: Iterable[str], missing: Mapping[str, str]) -> None:
    """Raise a `DataError` if one of `keys` is in `missing`, which has the reason for each.

    Data for inference still describes a target that it lacks, since the network needs the target's size.
    """
    for key in keys:
        if key in missing:
            raise DataError(f'dataset "{dataset.name}": the key "{key}" is needed, but cannot be read. {missing[key]}')


@contextmanager
def prefix_errors(place: str) -> Iterator[None]:
    """Put `place`, such as a file and line, before the message of any `DataError`."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{place}: {error}") from None


@contextmanager
def naming_seq_in_errors(corpus: Corpus, index: int) -> Iterator[None]:
    """Put the file, line and tag of a sequence before the message of any `DataError`."""
    try:
        yield
    except DataError as error:
        (tag,) = corpus.corpus_tags(np.array([index]))
        raise DataError(f'{corpus.source_of(index)}: sequence "{tag}": {error}') from None


def input_text(dataset: Dataset, index: int) -> str | None:
    """Return the original text of the key "data" at a corpus index, or None if that key is not made from text."""
    if "data" in dataset.vocabularies and isinstance(dataset, Corpus):
        return dataset.text_of(index, "data")
    return None
