"""TranslationDataset: a source and a target file whose lines belong together."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.corpora.corpus import (
    files_of_options,
    init_corpus_options,
    logger,
    refuse_missing_keys,
    set_vocabularies,
)
from tfengine.data.corpora.text.text_lines import TextLines
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.io.tag_files import read_tag_list
from tfengine.data.options.dataset_options import dataset_option_errors
from tfengine.data.ragged import Array, Spans
from tfengine.errors import DataError, OptionError
from tfengine.tensor import TensorDict

_SIDES = {"data": "source", "classes": "target"}


@dataclass(frozen=True, kw_only=True)
class TranslationOptions:
    """The options of TranslationDataset. The manual explains each."""

    path: str
    file_postfix: str
    source_postfix: str = ""
    target_postfix: str = ""
    source_only: bool = False
    search_without_reference: bool = False
    unknown_label: str | Mapping[str, str | None] | None = None
    seq_list_file: str | None = None
    use_cache_manager: bool = False

    def vocabulary(self, key: str) -> Vocabulary:
        """Load the vocabulary of "data" (the source) or "classes" (the target)."""
        unknown = self.unknown_label
        if isinstance(unknown, Mapping):
            if wrong := unknown.keys() - _SIDES.keys():
                raise OptionError("unknown_label", f'has the key "{min(wrong)}". Use "data" and "classes".')
            unknown = unknown.get(key)
        vocabulary = Vocabulary(vocab_file=os.path.join(self.path, f"{_SIDES[key]}.vocab.pkl"), unknown_label=unknown)
        postfix = self.postfix(key)
        ending = vocabulary.split(postfix)
        if postfix[:1].isspace() and all(word in vocabulary.ids for word in ending):
            vocabulary.postfix = vocabulary.get_seq_indices(ending)  # so that decoding leaves it out
        return vocabulary

    def postfix(self, key: str) -> str:
        return self.source_postfix if key == "data" else self.target_postfix

    def lines(self, key: str) -> TextLines:
        """Open the key's text file, or its .gz version if only that exists."""
        path = os.path.join(self.path, f"{_SIDES[key]}.{self.file_postfix}")
        return TextLines(f"{path}.gz" if not os.path.exists(path) and os.path.exists(f"{path}.gz") else path)


@final
class TranslationDataset(Dataset):
    """Reads parallel text: each line of the source file as "data", and the same line of the target as "classes"."""

    block_size = 1024

    def __init__(self, **options: Any) -> None:
        self._given = given = init_corpus_options(self, TranslationOptions, options)
        keys = ["data"] if given.source_only else list(_SIDES)
        with dataset_option_errors(self.name):
            set_vocabularies(self, {key: given.vocabulary(key) for key in keys})
        self._option_files = files_of_options(options, self.vocabularies)
        self._missing_targets: dict[str, str] = {}
        if given.search_without_reference:
            self._missing_targets = {"classes": 'Set "search_without_reference" to False.'}
        self._files = {key: given.lines(key) for key in keys if key not in self._missing_targets}
        count = max(map(_count_lines, self._files.values()))
        if any(len(file) < count for file in self._files.values()):
            counts = " but ".join(f"{file.path} has {_count_lines(file)} lines" for file in self._files.values())
            raise DataError(f"{counts}. Each source line needs its target on the same line.")
        self._lines = np.arange(count)
        self._own_order_options = ["seq_list_file"] if given.seq_list_file else []
        # Empty lines stay if there is no target, as each needs an output, or if `seq_list_file` has line numbers.
        if len(self._files) > 1 and not given.seq_list_file:
            self._lines = np.flatnonzero(sum(file.stripped_sizes()[:count] for file in self._files.values()))
        if empty := count - len(self._lines):
            logger.warning('dataset "%s": left out %d lines that are empty in both files.', self.name, empty)

    def own_files(self) -> list[str]:
        return [*(file.path for file in self._files.values()), *self._option_files]

    def absent_keys(self) -> set[str]:
        return set(self._missing_targets)

    def describe(self) -> TensorDict:
        return TensorDict(
            {
                key: {"dim": len(labels), "sparse": True, "available_for_inference": key == "data"}
                for key, labels in self.labels.items()
            }
        )

    def get_total_num_seqs(self) -> int:
        return len(self._lines)

    def source_of(self, index: int, key: str = "data") -> str:
        return f"{self._files[key].path}:{self._lines[index] + 1}"

    def corpus_tags(self, indices: Array) -> list[str]:
        return [f"line-{index}" for index in indices.tolist()]

    def text_of(self, index: int, key: str) -> str:
        refuse_missing_keys(self, [key], self._missing_targets)
        return self._files[key][self._lines[index]]

    def _words(self, key: str, index: int) -> Sequence[str]:
        if key not in self._files:
            return []
        return self.vocabularies[key].split(self._files[key][self._lines[index]] + self._given.postfix(key))

    def read_seq(self, index: int) -> dict[str, Array]:
        seq = {}
        for key, vocabulary in self.vocabularies.items():
            try:
                seq[key] = np.array(vocabulary.get_seq_indices(self._words(key, index)), np.int32)
            except DataError as error:
                raise DataError(f'{self.source_of(index, key)}: sequence "line-{index}": {error}') from None
        return seq

    def read_rows(self, seq_idx: Array, spans: Mapping[str, Spans]) -> dict[str, Array]:
        refuse_missing_keys(self, spans, self._missing_targets)
        return super().read_rows(seq_idx, spans)

    def corpus_lengths(self, indices: Array) -> dict[str, Array]:
        return {key: self._count_words(key, indices) for key in self.vocabularies}

    def _count_words(self, key: str, indices: Array) -> Array:
        return np.fromiter((len(self._words(key, index)) for index in indices), np.int64, len(indices))

    @functools.cached_property
    def _source_lengths(self) -> Array:
        return self._count_words("data", np.arange(len(self._lines)))

    def _default_sort_lengths(self) -> Array:
        return self._source_lengths

    def _custom_order(self, epoch: int) -> Array | None:
        """Return the line numbers of `seq_list_file`, which replace `seq_ordering`."""
        path = self._given.seq_list_file
        if not path:
            return None
        entries, total = read_tag_list(path), self.get_total_num_seqs()
        for entry in entries:
            if not re.fullmatch(r"\d{1,18}", entry) or int(entry) >= total:
                raise DataError(f'{path}: found "{entry}". Write line numbers from 0 to {total - 1}.')
        return np.array(list(map(int, entries)), np.int64)


def _count_lines(file: TextLines) -> int:
    """Return the number of lines, without the empty ones that editors leave at the end."""
    return next((count for count in range(len(file), 0, -1) if file[count - 1]), 0)
