"""The lowest part of a Dataset: its options, and its sequences by their place in the corpus."""

import abc
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from tfengine.data.base.checks import checked_seq
from tfengine.data.base.seq_reader import SeqReader
from tfengine.data.options.dataset_options import DatasetOptions
from tfengine.data.ragged import Array, Seq
from tfengine.errors import DataError, OptionError
from tfengine.options import parse_options
from tfengine.tensor import TensorDict


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn an `OptionError` into a `DataError` that names the dataset."""
    try:
        yield
    except OptionError as error:
        raise DataError(f'dataset "{name}", {error}') from None


def _constructor_options(cls: type) -> list[str]:
    """The named arguments of the constructors of `cls` and its bases."""
    constructors = [vars(base)["__init__"] for base in cls.__mro__[:-1] if "__init__" in vars(base)]
    arguments = [item for init in constructors for item in list(inspect.signature(init).parameters.values())[1:]]
    return [item.name for item in arguments if item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY)]


class SeqStore(abc.ABC):
    """Derive from `Dataset`, not from this."""

    options: DatasetOptions = DatasetOptions()
    vocabularies: Mapping[str, Any] = {}
    """The `Vocabulary` of each key that is made from text."""
    buffer_size: int = 16
    """How many sequences each worker decodes ahead."""

    def __init__(self, **options: Any) -> None:
        with blaming(options.get("name") or type(self).__name__):
            self.options = parse_options(DatasetOptions, options, also_known=_constructor_options(type(self)))

    # The corpus

    @abc.abstractmethod
    def describe(self) -> TensorDict:
        """The axes and type of each key, fit to serve as `extern_data`."""

    @abc.abstractmethod
    def get_total_num_seqs(self) -> int:
        """The size of the corpus."""

    @abc.abstractmethod
    def read_seq(self, index: int) -> Mapping[str, Any]:
        """An array for each key, with frames on axis 0. Within an epoch, every call must give the same lengths."""

    def corpus_tags(self, indices: Array) -> list[str]:
        return [f"seq-{index}" for index in indices.tolist()]

    def corpus_lengths(self, indices: Array) -> dict[str, Array]:
        """For each key, the frames of these sequences. This default has to read them."""
        self._reader.gives_lengths = True
        lengths = [{key: len(rows) for key, rows in seq.items()} for seq in self._reader.read(self, indices.tolist())]
        return {key: np.array([seq[key] for seq in lengths], np.int64) for key in self._description}

    @functools.cached_property
    def labels(self) -> dict[str, list[str]]:
        """The names of the labels, for the keys that have them. A subclass may assign it."""
        return {}

    @functools.cached_property
    def name(self) -> str:
        return self.options.name or type(self).__name__

    def get_all_tags(self) -> list[str]:
        return self.corpus_tags(np.arange(self.get_total_num_seqs()))

    @functools.cached_property
    def _description(self) -> TensorDict:
        return TensorDict(self.describe())

    def _checked_seq(self, index: int) -> Seq:
        def place() -> str:
            return f'dataset "{self.name}", sequence "{self.corpus_tags(np.array([index]))[0]}"'

        def complain(found: str) -> DataError:
            return DataError(f"{place()}: has {found}. Correct the sequence, or the description of the dataset.")

        try:
            return self._arrays_of(self.read_seq(index), complain)
        except Exception as error:
            if place() not in str(error):
                error.add_note(f"while reading {place()}")
            raise

    def _arrays_of(self, seq: Mapping[str, Any], complain: Callable[[str], DataError]) -> Seq:
        return checked_seq(seq, self._description, complain)

    # Workers

    @functools.cached_property
    def _reader(self) -> SeqReader:
        return SeqReader()

    @property
    def seqs_ahead(self) -> int:
        """How far workers decode ahead of the reader. 0 if there are none."""
        return self.options.num_workers * self.buffer_size

    def use_workers(self, count: int, buffer_size: int = 0) -> None:
        """Decode in `count` processes, unless the dataset has a number of its own. This never changes the data."""
        self.options = dataclasses.replace(self.options, num_workers=self.options.num_workers or count)
        self.buffer_size = max(self.buffer_size, buffer_size)
