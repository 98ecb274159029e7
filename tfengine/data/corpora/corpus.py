"""What the datasets of this package have in common."""

import abc
import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.base.seq_store import blaming
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.options.dataset_options import DatasetOptions
from tfengine.data.ragged import Array, Spans
from tfengine.errors import DataError
from tfengine.options import option_types, parse_options

T = TypeVar("T")
logger = logging.getLogger("tfengine.data")
_FILE_OPTION = re.compile(r"path|\w+_file|norm_mean|norm_std_dev")


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put a place before the message of a `DataError`."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{place}: {error}") from None


def _named_files(value: Any) -> Iterator[str]:
    """The files that options name, at any depth."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            if isinstance(item, Mapping) or _FILE_OPTION.fullmatch(str(name)):
                yield from _named_files(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _named_files(item)
    elif isinstance(value, str | os.PathLike) and os.path.isfile(value):
        yield os.fspath(value)


class Corpus(Dataset):
    vocabularies: Mapping[str, Vocabulary]
    """For the keys that hold text."""
    _lacking: Mapping[str, str] = {}
    """Targets that are described, since the network needs their size, but that cannot be read; and the reason."""

    def _take_options(self, cls: type[T], options: Mapping[str, Any]) -> T:
        """Keep the options that every dataset has, and return the class's own."""
        common = option_types(DatasetOptions)
        Dataset.__init__(self, **{name: value for name, value in options.items() if name in common})
        own = {name: value for name, value in options.items() if name not in common}
        with blaming(self.name):
            parsed = parse_options(cls, own, also_known=list(common))
        self._option_files = list(_named_files(own))
        if own.get("use_cache_manager"):
            # It only copies files to a local disk, and nearly every published config sets it.
            logger.warning('dataset "%s": "use_cache_manager" is not supported. Files are read in place.', self.name)
        return parsed

    def own_files(self) -> list[str]:
        vocabularies = [vocabulary.vocab_file for vocabulary in self.vocabularies.values()]
        return [*self._option_files, *filter(None, vocabularies)]

    def _use_vocabularies(self, vocabularies: Mapping[str, Vocabulary]) -> None:
        self.vocabularies = vocabularies
        self.labels = {key: list(vocabulary.labels) for key, vocabulary in vocabularies.items()}

    @abc.abstractmethod
    def source_of(self, index: int) -> str:
        """The file, and the line if there is one, that holds a sequence."""

    @abc.abstractmethod
    def text_of(self, index: int, key: str) -> str:
        """The text that a key of `vocabularies` is made from, with the symbols that the vocabulary lacks."""

    def require(self, key: str) -> None:
        if key in self._lacking:
            raise DataError(f'dataset "{self.name}": the key "{key}" is needed, but missing. {self._lacking[key]}')

    @contextmanager
    def _locating(self, index: int) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            (tag,) = self.corpus_tags(np.array([index]))
            raise DataError(f'{self.source_of(index)}: sequence "{tag}": {error}') from None

    @abc.abstractmethod
    def _own_sort_lengths(self) -> Array:
        """The lengths to sort by. They hold for all epochs, or the parts of a partitioned one would overlap."""

    def _sort_lengths(self) -> Array:
        return super()._sort_lengths() if self.options.seq_order_seq_lens_file else self._own_sort_lengths()

    def read_rows(self, seq_idx: Array, spans: Mapping[str, Spans]) -> dict[str, Array]:
        for key in spans:
            self.require(key)
        return super().read_rows(seq_idx, spans)


def input_text(dataset: Dataset, index: int) -> str | None:
    """The key "data" of the sequence at `index` in the corpus, as it is written. None if it is not made from text."""
    return dataset.text_of(index, "data") if isinstance(dataset, Corpus) and "data" in dataset.vocabularies else None
