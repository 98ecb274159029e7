"""Decide which sequences of a corpus an epoch has, and in what order."""

import itertools
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from tfengine.data.io.tag_files import read_lengths, read_tag_list
from tfengine.data.options.dataset_options import DatasetOptions
from tfengine.data.options.ordering import parse_ordering
from tfengine.data.placement import Placement
from tfengine.data.ragged import Array
from tfengine.errors import DataError

logger = logging.getLogger("tfengine.data")


class Orderable(Protocol):
    """What `EpochOrder` asks of a dataset. `Dataset` documents each member."""

    options: DatasetOptions
    placement: Placement

    @property
    def name(self) -> str: ...
    @property
    def _order_options(self) -> DatasetOptions: ...
    @property
    def _order_owner(self) -> "Orderable": ...
    def get_total_num_seqs(self) -> int: ...
    def get_all_tags(self) -> list[str]: ...
    def corpus_tags(self, indices: Array) -> list[str]: ...
    def _seed_of(self, epoch: int, epochs_per_seed: int = 1) -> int: ...
    def _custom_order(self, epoch: int) -> Array | None: ...
    def _sort_lengths(self) -> Array: ...
    def _filter_files(self) -> list[str]: ...
    def _passes_filters(self, tags: Sequence[str]) -> Array: ...
    def _is_same_seq(self, index: int, other: int) -> bool: ...
    def _empty_corpus_message(self) -> str: ...


class EpochOrder:
    """Computes the order of a dataset's epochs, holds the current one, and caches what it needs to know about tags.

    An order is an integer array [num_seqs] of corpus indices. The methods take the dataset as an argument: a reference
    back to it would form a cycle, and keep its worker processes alive after its last use.
    """

    def __init__(self) -> None:
        self.indices: Array | None = None
        """The order of the current epoch, or None before the first one."""
        self._file_lengths: Array | None = None
        self._filter_mask: Array | None = None
        self._index_of_tag: dict[str, int] | None = None
        self._ambiguous_tags: set[str] | None = None

    def from_options(self, dataset: Orderable, epoch: int) -> Array:
        """Return the order that the dataset's options give: order, deduplicate, partition or repeat, and filter."""
        options, total = dataset._order_options, dataset.get_total_num_seqs()
        if not total and dataset.placement.may_be_empty:
            return np.arange(0)
        if not total:
            raise DataError(f'dataset "{dataset.name}": {dataset._empty_corpus_message()}')
        order = dataset._custom_order(epoch)
        if order is None:
            order = _order_of_full_epoch(dataset, epoch, total)
        if options.unique_seq_tags:
            index_of_tag = self.index_of_tag(dataset)
            first_with_tag = np.array([index_of_tag[tag] for tag in dataset.get_all_tags()])
            _, first_positions = np.unique(first_with_tag[order], return_index=True)
            order = order[np.sort(first_positions)]
        order = np.tile(order[options.epoch_slice(epoch, len(order))], options.repeat_epoch or 1)
        return self.apply_filters(dataset, order, epoch)

    def from_indices(self, dataset: Orderable, seq_order: Sequence[int]) -> Array:
        """Validate a list of corpus indices, and return it as an order."""
        order = np.array(seq_order, np.int64)
        if order.size and not 0 <= order.min() <= order.max() < dataset.get_total_num_seqs():
            raise DataError(f'dataset "{dataset.name}": seq_order must lie in 0 to {dataset.get_total_num_seqs() - 1}.')
        return order

    def from_tags(self, dataset: Orderable, seq_list: Sequence[str]) -> Array:
        """Look up a list of tags, and return their corpus indices as an order."""
        index_of_tag = self.index_of_tag(dataset)
        for tag in seq_list:
            if tag not in index_of_tag:
                raise DataError(f'dataset "{dataset.name}": has no sequence "{tag}". Remove it from the list.')
        self.refuse_ambiguous_tags(dataset, seq_list, "they cannot be looked up by tag")
        return np.array([index_of_tag[tag] for tag in seq_list], np.int64)

    def apply_filters(self, dataset: Orderable, order: Array, epoch: int) -> Array:
        """Return `order` without the sequences that a `seq_list_filter_file` does not list."""
        files = " with ".join(dataset._filter_files())
        if not files:
            return order
        if self._filter_mask is None:
            tags = dataset.get_all_tags()
            mask = dataset._passes_filters(tags)
            listed = itertools.compress(tags, mask.tolist())
            self.refuse_ambiguous_tags(dataset, listed, f"{files} cannot tell them apart")
            self._filter_mask = mask
        order = order[self._filter_mask[order]]
        if not len(order) and not dataset.placement.may_be_empty:
            raise DataError(
                f'dataset "{dataset.name}": {files} lists no sequence of epoch {epoch}. '
                f'It needs one tag on each line, such as "{dataset.corpus_tags(np.array([0]))[0]}".'
            )
        return order

    def lengths_from_file(self, dataset: Orderable) -> Array:
        """Return the length that `seq_order_seq_lens_file` gives each sequence of the corpus."""
        if self._file_lengths is None:
            self._file_lengths = read_lengths(str(dataset.options.seq_order_seq_lens_file), dataset.get_all_tags())
        return self._file_lengths

    def index_of_tag(self, dataset: Orderable) -> dict[str, int]:
        """Return, for each tag, the corpus index of the first sequence that has it."""
        if self._index_of_tag is None:
            tags = dataset.get_all_tags()
            self._index_of_tag = dict(zip(reversed(tags), reversed(range(len(tags))), strict=True))
        return self._index_of_tag

    def refuse_ambiguous_tags(self, dataset: Orderable, tags: Iterable[str], consequence: str) -> None:
        """Raise a `DataError` if one of `tags` names several different sequences."""
        if dataset._order_owner.options.unique_seq_tags:  # the user has said that sequences with one tag are the same
            return
        if self._ambiguous_tags is None:
            first = self.index_of_tag(dataset)
            self._ambiguous_tags = {
                tag
                for index, tag in enumerate(dataset.get_all_tags())
                if first[tag] != index and not dataset._is_same_seq(first[tag], index)
            }
        if not self._ambiguous_tags:
            return
        for tag in tags:
            if tag in self._ambiguous_tags:
                raise repeated_tag_error(dataset.name, tag, consequence)


def _order_of_full_epoch(dataset: Orderable, epoch: int, total: int) -> Array:
    """Return the whole corpus in the order of `seq_ordering`, before `partition_epoch` splits it into sub-epochs."""
    options = dataset._order_options
    if isinstance(options.seq_ordering, str):
        return _apply_ordering(dataset, options.seq_ordering, epoch, total)
    # A function may change its answer between sub-epochs. The new ordering then applies to the unused sequences only.
    order, method = np.arange(0), None
    for sub_epoch in range(options.first_sub_epoch(epoch), epoch + 1):
        new_method = options.seq_ordering(epoch=sub_epoch)
        if new_method != method or not len(order):
            used = order[: replace(options, _shard_index=0).epoch_slice(sub_epoch, total).start]
            method, order = new_method, _apply_ordering(dataset, new_method, sub_epoch, total)
            order = np.append(used, order[~np.isin(order, used)])
    return order


def _apply_ordering(dataset: Orderable, method: str, epoch: int, total: int) -> Array:
    ordering = parse_ordering(method)
    if dataset.placement.whole and ordering.method == "random_sample":  # sampling would leave sequences out
        return np.arange(total)
    return ordering.arrange(total, dataset._seed_of(epoch, ordering.epochs_per_seed), dataset._sort_lengths)


def mask_of_listed_tags(path: str, tags: Sequence[str], dataset_name: str) -> Array:
    """Return a boolean array [len(tags)] that is True for each tag that the file at `path` lists."""
    listed, stripped = dict.fromkeys(read_tag_list(path)), [tag.strip() for tag in tags]
    known = set(stripped)
    unknown = [tag for tag in listed if tag not in known]
    if unknown:
        logger.info(
            'dataset "%s": lacks %d of the tags in %s, such as "%s".', dataset_name, len(unknown), path, unknown[0]
        )
    return np.array([tag in listed for tag in stripped], bool)


def repeated_tag_error(dataset: str, tag: str, consequence: str) -> DataError:
    """Return the error for a tag that names several different sequences."""
    return DataError(
        f'dataset "{dataset}": several sequences have the tag "{tag}", so {consequence}. Give each a tag of its own, '
        'for example with an "id" column in the manifests. If they are the same sequence, set "unique_seq_tags": True.'
    )
