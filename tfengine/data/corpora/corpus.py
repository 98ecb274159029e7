"""What the datasets of this package have in common."""

import abc
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.dataset import Dataset
from tfengine.data.dataset_options import DatasetOptions
from tfengine.data.ragged import Array, Spans
from tfengine.data.seq_store import blaming
from tfengine.errors import DataError
from tfengine.options import option_types, parse_options

T = TypeVar("T")
logger = logging.getLogger("tfengine.data")


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put a place before the message of a `DataError`."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{place}: {error}") from None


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
        if own.get("use_cache_manager"):
            # It only copies files to a local disk, and nearly every published config sets it.
            logger.warning('dataset "%s": "use_cache_manager" is not supported. Files are read in place.', self.name)
        return parsed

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
