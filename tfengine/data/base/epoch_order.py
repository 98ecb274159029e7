"""The middle part of a Dataset: which sequences an epoch has, and in what order."""

import functools
import itertools
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tfengine.data.base.seq_store import SeqStore, blaming
from tfengine.data.io.tag_files import read_lengths, read_tag_list
from tfengine.data.options.dataset_options import DatasetOptions
from tfengine.data.options.ordering import parse_ordering, random_for_tag
from tfengine.data.placement import ALONE, Placement
from tfengine.data.ragged import Array
from tfengine.errors import DataError

logger = logging.getLogger("tfengine.data")


def repeated_tag(dataset: str, tag: str, consequence: str) -> DataError:
    return DataError(
        f'dataset "{dataset}": several sequences have the tag "{tag}", so {consequence}. Give each a tag of its own, '
        'as by an "id" column in the manifests. If they are the same sequence, set "unique_seq_tags": True.'
    )


class EpochOrder(SeqStore):
    """Derive from `Dataset`, not from this."""

    placement: Placement = ALONE
    own_order_options: Sequence[str] = ()
    """Options of the class itself that are set, and that have an effect only where it makes the order."""
    epoch: int | None = None
    _order: Array | None = None

    def init_seq_order(
        self, epoch: int | None = None, seq_list: Sequence[str] | None = None, seq_order: Sequence[int] | None = None
    ) -> bool:
        """Begin an epoch, counted from 1. Tags or corpus indices, if given, replace the dataset's own order."""
        # A wrapper may ask for lengths first, and then give the order: what was decoded for them still holds.
        self._reader.start_over(keep_seqs=epoch == self.epoch and (seq_list is not None or seq_order is not None))
        self.epoch, self._order = epoch, None
        if seq_order is not None:
            order = np.array(seq_order, np.int64)
            if order.size and not 0 <= order.min() <= order.max() < self.get_total_num_seqs():
                raise DataError(f'dataset "{self.name}": seq_order must lie in 0 to {self.get_total_num_seqs() - 1}.')
        elif seq_list is not None:
            if (unknown := next((tag for tag in seq_list if tag not in self._index_of_tag), None)) is not None:
                raise DataError(f'dataset "{self.name}": has no sequence "{unknown}". Remove it from the list.')
            self.refuse_ambiguous_tags(seq_list, "they cannot be looked up by tag")
            order = np.array([self._index_of_tag[tag] for tag in seq_list], np.int64)
        else:
            with blaming(self.name):
                order = self._arrange(epoch or 1)
        self._order = order
        self._reader.start_over(keep_seqs=True)
        return True

    @property
    def takes_given_order(self) -> bool:
        """False if `init_seq_order` refuses `seq_list` and `seq_order`."""
        return True

    def _arrange(self, epoch: int) -> Array:
        options, total = self.order_options, self.get_total_num_seqs()
        if not total and self.placement.may_be_empty:
            return np.arange(0)
        if not total:
            raise DataError(f'dataset "{self.name}": {self._why_empty()}')
        order = self._full_order(epoch, total)
        if options.unique_seq_tags:
            identities = np.array([self._index_of_tag[tag] for tag in self.get_all_tags()])
            order = order[np.sort(np.unique(identities[order], return_index=True)[1])]
        order = np.tile(order[options.part(epoch, len(order))], options.repeat_epoch or 1)
        return self._filtered(order, epoch)

    def _filtered(self, order: Array, epoch: int) -> Array:
        if not (files := self.filter_files()):
            return order
        order = order[self._passes_filter[order]]
        if not len(order) and not self.placement.may_be_empty:
            raise DataError(
                f'dataset "{self.name}": {" with ".join(files)} lists no sequence of epoch {epoch}. '
                f'It needs one tag on each line, such as "{self.corpus_tags(np.array([0]))[0]}".'
            )
        return order

    def filter_files(self) -> list[str]:
        """Each `seq_list_filter_file` that holds sequences of this dataset out."""
        return [self.options.seq_list_filter_file] if self.options.seq_list_filter_file else []

    def passes_filters(self, tags: Sequence[str]) -> Array:
        """For each tag, whether all of `filter_files` list it."""
        if not (path := self.options.seq_list_filter_file):
            return np.ones(len(tags), bool)
        listed, stripped = dict.fromkeys(read_tag_list(path)), [tag.strip() for tag in tags]
        known = set(stripped)
        if unknown := [tag for tag in listed if tag not in known]:
            logger.info(
                'dataset "%s": lacks %d of the tags in %s, such as "%s".', self.name, len(unknown), path, unknown[0]
            )
        return np.array([tag in listed for tag in stripped], bool)

    @property
    def order_maker(self) -> "EpochOrder":
        """The dataset whose options decide the order: this one, or one inside it."""
        return self

    def _why_empty(self) -> str:
        return "has no sequences. Check its files and options."

    @property
    def order_options(self) -> DatasetOptions:
        return self.options.whole(keeps_order=self.placement.keeps_order) if self.placement.whole else self.options

    def _full_order(self, epoch: int, total: int) -> Array:
        options = self.order_options
        if isinstance(options.seq_ordering, str):
            return self._ordered(options.seq_ordering, epoch, total)
        # If the function changes its answer within a pass, the new ordering takes what earlier sub-epochs have left.
        order, method = np.arange(0), None
        for sub_epoch in range(options.first_sub_epoch(epoch), epoch + 1):
            if (new_method := options.seq_ordering(epoch=sub_epoch)) != method or not len(order):
                done = order[: replace(options, _shard_index=0).part(sub_epoch, total).start]
                method, order = new_method, self._ordered(new_method, sub_epoch, total)
                order = np.append(done, order[~np.isin(order, done)])
        return order

    def _ordered(self, method: str, epoch: int, total: int) -> Array:
        ordering = parse_ordering(method)
        if self.placement.whole and ordering.method == "random_sample":
            return np.arange(total)
        return ordering.arrange(total, self.seed_of(epoch, ordering.epochs_per_seed), self._sort_lengths)

    def _sort_lengths(self) -> Array:
        if self.options.seq_order_seq_lens_file:
            return self._listed_lengths
        lengths = self.corpus_lengths(np.arange(self.get_total_num_seqs()))
        return lengths.get("data", next(iter(lengths.values())))

    @functools.cached_property
    def _listed_lengths(self) -> Array:
        return read_lengths(str(self.options.seq_order_seq_lens_file), self.get_all_tags())

    @functools.cached_property
    def _passes_filter(self) -> Array:
        passes = self.passes_filters(tags := self.get_all_tags())
        listed = itertools.compress(tags, passes.tolist())
        self.refuse_ambiguous_tags(listed, f"{' with '.join(self.filter_files())} cannot tell them apart")
        return passes

    @functools.cached_property
    def _index_of_tag(self) -> dict[str, int]:
        """Of the first sequence with each."""
        tags = self.get_all_tags()
        return dict(zip(reversed(tags), reversed(range(len(tags))), strict=True))

    @functools.cached_property
    def _ambiguous_tags(self) -> set[str]:
        first = self._index_of_tag
        tags = enumerate(self.get_all_tags())
        return {tag for index, tag in tags if first[tag] != index and not self.is_same_seq(first[tag], index)}

    def is_same_seq(self, index: int, other: int) -> bool:
        """Whether two corpus indices with one tag are known to be one sequence that is listed twice."""
        return False

    def refuse_ambiguous_tags(self, tags: Iterable[str], consequence: str) -> None:
        """With `unique_seq_tags`, the user has said that sequences with one tag are the same."""
        if self.order_maker.options.unique_seq_tags or not self._ambiguous_tags:
            return
        if (tag := next((tag for tag in tags if tag in self._ambiguous_tags), None)) is not None:
            raise repeated_tag(self.name, tag, consequence)

    def get_current_seq_order(self) -> Array:
        """The corpus index of each `seq_idx`."""
        if self._order is None:
            raise DataError(f'dataset "{self.name}": has no order yet. Call init_seq_order(epoch=...) first.')
        return self._order

    @property
    def num_seqs(self) -> int:
        return len(self.get_current_seq_order())

    @property
    def knows_num_seqs(self) -> bool:
        """False if `num_seqs` has to run through the epoch to count."""
        return True

    def count_up_to(self, most: int) -> int:
        """`min(most, num_seqs)`, without counting further than that."""
        return min(most, self.num_seqs)

    @property
    def estimated_num_seqs(self) -> int | None:
        """`num_seqs` once that is known, and until then the option of this name."""
        return self.options.estimated_num_seqs if self._order is None else self.num_seqs

    @property
    def seed(self) -> int:
        """The seed of the current epoch."""
        return self.seed_of(self.epoch or 1)

    def seed_of(self, epoch: int, epochs_per_seed: int = 1) -> int:
        return (self.options.seed(epoch, epochs_per_seed) + self.placement.seed_offset) % 2**32

    @property
    def augmentation_seed(self) -> tuple[int, int]:
        """The seed and the epoch, or 0 in its place if the seed is fixed."""
        return self.seed, (self.epoch or 1) if self.options.fixed_random_seed is None else 0

    def seq_random(self, tag: str) -> np.random.Generator:
        """Draws for augmenting one sequence, the same in any order and process."""
        return random_for_tag(*self.augmentation_seed, tag)

    def get_complete_frac(self, seq_idx: int) -> float:
        """The share of the epoch that is done with this sequence."""
        return min((seq_idx + 1) / (self.estimated_num_seqs or seq_idx + 2), 1.0)

    def announce(self, seq_idx: Array) -> None:
        """These sequences will be read soon, so workers may begin with them."""
        if self.seqs_ahead:
            self._reader.announce(self, self.get_current_seq_order()[seq_idx].tolist())
