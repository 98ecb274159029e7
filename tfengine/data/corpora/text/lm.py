"""LmDataset: text with one sequence on each line."""

import bisect
import itertools
from collections.abc import Sequence
from typing import Any, final

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.corpora.cleaners import Cleaner
from tfengine.data.corpora.corpus import (
    files_of_options,
    init_corpus_options,
    logger,
    naming_seq_in_errors,
    set_vocabularies,
)
from tfengine.data.corpora.text.lm_options import LmOptions, may_log
from tfengine.data.corpora.text.text_lines import TextLines
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.io.shards import find_shards, with_gzip
from tfengine.data.io.tag_files import read_tag_list
from tfengine.data.options.dataset_options import dataset_option_errors
from tfengine.data.ragged import Array
from tfengine.errors import DataError, OptionError
from tfengine.options import check_option
from tfengine.tensor import Dim, Tensor, TensorDict, batch_dim
from tfengine.tensor.dim import DimKind


@final
class LmDataset(Dataset):
    """Reads text with one sequence on each line, as label ids in "data" and, optionally, shifted in "delayed".

    `num_skipped` counts the lines that `error_on_invalid_seq=False` has left out of the current epoch.
    """

    block_size = 1024
    num_skipped = 0

    def __init__(self, **options: Any) -> None:
        self._given = given = init_corpus_options(self, LmOptions, options)
        with dataset_option_errors(self.name):
            self._clean = Cleaner("orth_post_process", given.orth_post_process)
            self._vocabulary = given.vocabulary()
            self._start = given.start_label(self._vocabulary)
            set_vocabularies(self, dict.fromkeys(given.data_keys, self._vocabulary))
            self._dtype = given.dtype or "int32"
            if len(self._vocabulary.labels) - 1 > np.iinfo(self._dtype).max:
                raise OptionError("dtype", f"cannot hold {len(self._vocabulary.labels)} labels. Remove it.")
            paths = given.corpus_file() if callable(given.corpus_file) else given.corpus_file
            shards = find_shards(check_option("corpus_file", paths, str | Sequence[str]), with_gzip([".txt", ".xml"]))
            self._files = [TextLines(path) for path in shards]
            if not self._files:
                raise OptionError("corpus_file", "is empty. Give at least one file.")
            sizes = [_line_sizes(file) for file in self._files]
            min_size = 1 if given.skip_empty_lines else 0
            self._lines = [np.flatnonzero(size >= min_size) for size in sizes]
            kept = [size[lines] for size, lines in zip(sizes, self._lines, strict=True)]
            self._sizes = np.concatenate(kept, dtype=np.int64)
            self._firsts = list(itertools.accumulate(map(len, self._lines), initial=0))
            self._tags = self._listed_tags()
        self._option_files = files_of_options(options, self.vocabularies)
        self._own_order_options = [] if given.error_on_invalid_seq else ["error_on_invalid_seq"]

    def _listed_tags(self) -> list[str] | None:
        """Return the tags from `seq_list_file`, which is one file for all lines or one for each corpus file."""
        paths = _as_list(self._given.seq_list_file or ())
        if not paths:
            return None
        lists = [read_tag_list(path) for path in paths]
        found, needed = list(map(len, lists)), [len(self._sizes)] if len(lists) == 1 else list(map(len, self._lines))
        if found != needed:
            raise OptionError("seq_list_file", f"has {found} tags for {needed} sequences. List one for each.")
        return [tag for tags in lists for tag in tags]

    def own_files(self) -> list[str]:
        return [*(file.path for file in self._files), *self._option_files]

    def describe(self) -> TensorDict:
        return describe_text(self._given, self._vocabulary)

    def get_total_num_seqs(self) -> int:
        return len(self._sizes)

    def get_target_list(self) -> list[str]:
        return ["data"]

    def _find(self, index: int) -> tuple[TextLines, int]:
        """Return the file of a sequence, and its line there, from 0."""
        number = bisect.bisect_right(self._firsts, index) - 1
        return self._files[number], self._lines[number][index - self._firsts[number]]

    def source_of(self, index: int) -> str:
        file, line = self._find(index)
        return f"{file.path}:{line + 1}"

    def corpus_tags(self, indices: Array) -> list[str]:
        prefix = self._given.tag_prefix or "line-"
        return [self._tags[index] if self._tags else f"{prefix}{index}" for index in indices.tolist()]

    def text_of(self, index: int, key: str) -> str:
        file, line = self._find(index)
        return self._clean(file[line])

    def _encode(self, index: int) -> list[int]:
        file, line = self._find(index)
        with naming_seq_in_errors(self, index):
            return self._vocabulary.get_seq(self._clean(file[line]))

    def read_seq(self, index: int) -> dict[str, Array]:
        ids = self._encode(index)
        delayed = {} if self._start is None else {"delayed": np.array([self._start, *ids][:-1], self._dtype)}
        return {"data": np.array(ids, self._dtype), **delayed}

    def corpus_lengths(self, indices: Array) -> dict[str, Array]:
        return dict.fromkeys(self.vocabularies, np.array([len(self._encode(i)) for i in indices.tolist()], np.int64))

    def _default_sort_lengths(self) -> Array:
        return self._sizes

    def _select_seqs(self, order: Array, epoch: int) -> Array:
        """Drop the lines that the vocabulary cannot encode, if `error_on_invalid_seq` is off."""
        if self._given.error_on_invalid_seq:
            return order
        self.num_skipped, valid = 0, np.ones(len(order), bool)
        for position, index in enumerate(order.tolist()):
            try:
                self._encode(index)
            except DataError as error:
                valid[position] = False
                self.num_skipped += 1
                if may_log(self._given.log_skipped_seqs, self.num_skipped):
                    logger.warning("skipped %s", error)
        if self.num_skipped:
            logger.warning('dataset "%s": skipped %d of %d lines.', self.name, self.num_skipped, len(order))
        return order[valid]


def describe_text(options: LmOptions, vocabulary: Vocabulary) -> TensorDict:
    """Describe the keys of an LmDataset. They share one time axis, so that a loss can pair them."""
    dims = [batch_dim, Dim.generate("data", "time", None, DimKind.Spatial)]
    labels = Dim.generate("data", "labels", len(vocabulary.labels), DimKind.Feature)
    return TensorDict(
        {key: Tensor(key, dims, options.dtype or "int32", sparse_dim=labels) for key in options.data_keys}
    )


def _as_list(paths: str | Sequence[str]) -> Sequence[str]:
    return [paths] if isinstance(paths, str) else paths


def _line_sizes(file: TextLines) -> Array:
    """Return the bytes of each line as RETURNN sorts by them: with outer spaces unless gzipped, and 0 if blank."""
    stripped = file.stripped_sizes()
    return stripped if file.path.endswith(".gz") else np.where(stripped > 0, file.sizes, 0)
