"""PostprocessingDataset: a dataset's sequences, changed by a function."""

import functools
import itertools
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.datasets.wrappers.mapping import MappedSeq, MappingShard, run_in_workers
from tfengine.data.datasets.wrappers.parts import (
    EPOCH_OPTIONS,
    ORDER_OPTIONS,
    SHARD_OPTIONS,
    given_options,
    make_part,
    no_corpus_index_error,
    refuse_given_order,
)
from tfengine.data.datasets.wrappers.stream_cache import StreamCache
from tfengine.data.options.dataset_options import check_at_least, dataset_option_errors
from tfengine.data.options.ordering import random_for_tag
from tfengine.data.ragged import Array, Seq
from tfengine.data.workers.processes import WorkerPool
from tfengine.errors import DataError, OptionError, UserError
from tfengine.options import check_option
from tfengine.tensor import Tensor, TensorDict, batch_dim

logger = logging.getLogger("tfengine.data")

# RETURNN's seeds for the workers of a stream.
_SEED_FACTOR, _SEED_STEP, _SEED_MODULUS = 683859, 30411, 2**32 - 1


class PostprocessingDataset(Dataset):
    """Passes the sequences of `dataset` through a function.

    `map_seq` turns one `TensorDict` into another. `map_seq_stream` turns one iterator of them into another.
    """

    _options_passed_on = EPOCH_OPTIONS

    def __init__(
        self,
        *,
        dataset: Any,
        map_seq: Callable[..., TensorDict] | None = None,
        map_seq_stream: Callable[..., Iterator[TensorDict]] | None = None,
        map_outputs: Mapping[str, Any] | None = None,
        map_seq_stream_preserves_num_seqs: bool | None = None,
        buf_size: int = 1,
        num_workers: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        with dataset_option_errors(self.name):
            self.map_seq = check_option("map_seq", map_seq, Callable[..., Any] | None)
            self._function = check_option("map_seq_stream", map_seq_stream, Callable[..., Any] | None) or self.map_seq
            if (map_seq is None) == (map_seq_stream is None):
                raise OptionError("map_seq", 'give either it or "map_seq_stream".')
            option = "map_seq_stream_preserves_num_seqs"
            preserves = check_option(option, map_seq_stream_preserves_num_seqs, bool | None)
            if map_seq and preserves is not None:
                raise OptionError(option, 'needs "map_seq_stream". Remove it.')
            buf_size, num_workers = (
                check_at_least(1, "buf_size", buf_size),
                check_at_least(0, "num_workers", num_workers),
            )
            self.dataset = make_part(
                self, dataset, self.name, given_options(self.options, "seq_ordering", *ORDER_OPTIONS, *SHARD_OPTIONS)
            )
            self._tensors = self.dataset.describe() if map_outputs is None else _with_batch_axes(map_outputs)
        self._keeps_count = bool(
            map_seq or (getattr(self._function, "preserves_num_seqs", False) if preserves is None else preserves)
        )
        self.labels = {
            key: names
            for key, names in self.dataset.labels.items()
            if map_outputs is None or _are_same_labels(self._tensors.get(key), self.dataset.describe().get(key))
        }
        self.vocabularies = {key: value for key, value in self.dataset.vocabularies.items() if key in self.labels}
        self.buffer_size = max(self.buffer_size, buf_size)
        self._num_mappers, self._maps_in_workers = num_workers, num_workers > 0
        self._pool, self._stream = WorkerPool(), StreamCache()

    def describe(self) -> TensorDict:
        return self._tensors

    def read_seq(self, index: int) -> NoReturn:
        raise no_corpus_index_error(self)

    @property
    def _order_owner(self) -> Dataset:
        return self.dataset._order_owner

    def _filter_files(self) -> list[str]:
        return self.dataset._filter_files()

    def _passes_filters(self, tags: Sequence[str]) -> Array:
        return self.dataset._passes_filters(tags)

    def adopt_labels(self, key: str, wanted: Sequence[str], owner: str) -> None:
        """Map the label ids in the inner dataset, before the function, which may refer to labels by id."""
        if key in self.labels:
            self.dataset.adopt_labels(key, wanted, owner)
            self.labels, self._stream = {**self.labels, key: self.dataset.labels[key]}, StreamCache()

    def get_total_num_seqs(self) -> int:
        return self.dataset.get_total_num_seqs() if self._keeps_count else len(self.get_all_tags())

    def get_all_tags(self) -> list[str]:
        if not self.map_seq:
            raise DataError(
                f'dataset "{self.name}": with map_seq_stream it has no fixed list of sequences. '
                "Let it decide the order of any dataset around it."
            )
        return self.dataset.get_all_tags()

    def corpus_tags(self, indices: Array) -> list[str]:
        return self.dataset.corpus_tags(indices)

    def _is_same_seq(self, index: int, other: int) -> bool:
        return self.dataset._is_same_seq(index, other)

    def use_workers(self, count: int, buffer_size: int = 0) -> None:
        """Let one worker map and the others decode. An `rng` for each of several mappers would change the data."""
        self.buffer_size = max(self.buffer_size, buffer_size)
        if count and not self._num_mappers:
            self._maps_in_workers = True
            self.dataset.use_workers(count - 1, buffer_size)

    @property
    def prefetch_depth(self) -> int:
        """0, because the stream runs ahead by itself."""
        return 0

    def close(self) -> None:
        self._stream.stop()
        self._pool.close()
        super().close()

    @property
    def takes_given_order(self) -> bool:
        return self.map_seq is not None and self.dataset.takes_given_order

    def init_seq_order(
        self, epoch: int | None = None, seq_list: Sequence[str] | None = None, seq_order: Sequence[int] | None = None
    ) -> bool:
        if not self.map_seq:
            refuse_given_order(self, seq_list, seq_order)
        self.epoch, self._stream = epoch, StreamCache()
        return self.dataset.init_seq_order(epoch, seq_list, seq_order)

    def _start_stream(self) -> Iterator[MappedSeq]:
        """Start mapping the epoch from its first sequence."""
        count = self._num_mappers
        if self.map_seq and count > 1:
            return self._map_in_parallel(count)
        if self.map_seq or not count:
            return self._map_epoch([self.seed])
        return self._map_epoch(
            [(self.seed * _SEED_FACTOR * count + _SEED_STEP * n) % _SEED_MODULUS for n in range(count)]
        )

    def _map_in_parallel(self, count: int) -> Iterator[MappedSeq]:
        """Map in `count` workers, but fall back to one if `map_seq` uses `rng`, which the whole epoch shares."""
        for position, mapped in enumerate(self._map_epoch([self.seed] * count)):
            if mapped.used_rng:
                logger.info('dataset "%s": map_seq uses rng and not seq_random, so one worker maps.', self.name)
                self._num_mappers = 0
                self.use_workers(count)
                yield from itertools.islice(self._map_epoch([self.seed]), position, None)
                return
            yield mapped

    def _map_epoch(self, seeds: list[int]) -> Iterator[MappedSeq]:
        """Map the epoch in one shard for each seed."""
        common = (self.name, self.dataset, self._function, not self.map_seq, self._description)
        by_tag = functools.partial(random_for_tag, *self._augmentation_seed)
        shards = [
            MappingShard(*common, by_tag, self.epoch or 1, seed, number, len(seeds))
            for number, seed in enumerate(seeds)
        ]
        if not self._maps_in_workers:
            return iter(shards[0])
        return run_in_workers(shards, self._pool.idle_workers(len(shards), f'dataset "{self.name}"'), self.buffer_size)

    def _map_up_to(self, count: int) -> int:
        """Map the first `count` sequences, and return how many of them there are."""
        promised = self.num_seqs if self.knows_num_seqs else None
        wanted = count + 1 if count == promised else count  # at the end, verify that no further sequence follows
        known = self._stream.read_up_to(wanted, self._start_stream, self.name)
        if promised is not None and (known > promised or (self._stream.has_ended and known < promised)):
            raise DataError(
                f'dataset "{self.name}": map_seq_stream changes the number of sequences. '
                "Set map_seq_stream_preserves_num_seqs to False."
            )
        return min(count, known)

    def count_up_to(self, most: int) -> int:
        return min(most, self.num_seqs) if self.knows_num_seqs else self._map_up_to(most)

    @property
    def knows_num_seqs(self) -> bool:
        return self._keeps_count and self.dataset.knows_num_seqs

    @property
    def num_seqs(self) -> int:
        return self.dataset.num_seqs if self.knows_num_seqs else self._map_up_to(sys.maxsize)

    @property
    def estimated_num_seqs(self) -> int | None:
        own = None if self._keeps_count else self.options.estimated_num_seqs
        return own or self.dataset.estimated_num_seqs or self.options.estimated_num_seqs

    def get_complete_frac(self, seq_idx: int) -> float:
        if self.knows_num_seqs or self._map_up_to(seq_idx + 1) <= seq_idx:
            return super().get_complete_frac(seq_idx)
        return self._stream.fracs[seq_idx] or super().get_complete_frac(seq_idx)

    def get_current_seq_order(self) -> Array:
        return self.dataset.get_current_seq_order() if self.map_seq else np.arange(self.num_seqs)

    def get_tags(self, seq_idx: Array) -> list[str]:
        self._map_up_to(int(seq_idx.max(initial=-1)) + 1)
        return [self._stream.tags[at] for at in seq_idx.tolist()]

    def _epoch_tags(self) -> list[str]:
        """Return the epoch's tags. `map_seq` keeps the tags that a wrapper joins by, so nothing has to be mapped."""
        return self.dataset._epoch_tags() if self.map_seq else super()._epoch_tags()

    def get_lengths(self, seq_idx: Array) -> dict[str, Array]:
        self._map_up_to(int(seq_idx.max(initial=-1)) + 1)
        table = np.array([self._stream.lengths[at] for at in seq_idx.tolist()], np.int64)
        return dict(zip(self._tensors, table.reshape(-1, len(self._tensors)).T, strict=True))

    def _whole_seqs(self, seq_idx: Array) -> list[Seq]:
        self._stream.cache.start_batch(seq_idx.tolist())
        return [self._stream.seq(at, self._start_stream, self.name) for at in seq_idx.tolist()]


def _are_same_labels(result: Tensor | None, source: Tensor | None) -> bool:
    return result is not None and source is not None and result.sparse and source.sparse and result.dim == source.dim


def _with_batch_axes(map_outputs: Any) -> TensorDict:
    """Parse `map_outputs`, and add a batch axis to each tensor that lacks one."""
    try:
        tensors = TensorDict(check_option("map_outputs", map_outputs, Mapping[str, Any]))
    except UserError as error:
        raise OptionError("map_outputs", getattr(error, "problem", str(error))) from None
    return TensorDict(
        {key: t if batch_dim in t.dims else t.with_dims([batch_dim, *t.dims]) for key, t in tensors.items()}
    )
