"""MultiProcDataset: RETURNN's way to ask for workers."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

from tfengine.data.base.dataset import Dataset
from tfengine.data.datasets.wrappers.parts import (
    EPOCH_OPTIONS,
    given_options,
    make_part,
)
from tfengine.data.datasets.wrappers.postprocessing import PostprocessingDataset
from tfengine.data.datasets.wrappers.routing import RoutingDataset
from tfengine.data.options.dataset_options import DatasetOptions, check_at_least, dataset_option_errors
from tfengine.data.ragged import Array
from tfengine.errors import OptionError
from tfengine.options import check_option
from tfengine.tensor import TensorDict


class MultiProcDataset(RoutingDataset):
    """Reads `dataset` with `num_workers`. The other options are defaults for `dataset`.

    Where RETURNN's result depends on its workers, each worker has a copy of `dataset`, and the copies take turns.
    """

    _options_passed_on = (*EPOCH_OPTIONS, "fixed_random_seed")

    def __init__(
        self,
        dataset: Any,
        num_workers: int,
        buffer_size: int,
        sharding_method: str = "seq_order",
        seq_ordering: Any = None,
        **options: Any,
    ) -> None:
        # The wrapped dataset checks the ordering: it may be one that only its class knows.
        ordering = {"seq_ordering": seq_ordering} if seq_ordering else {}
        super().__init__(**options)
        with dataset_option_errors(self.name):
            num_workers, buffer_size = (
                check_at_least(1, "num_workers", num_workers),
                check_at_least(1, "buffer_size", buffer_size),
            )
            method = check_option("sharding_method", sharding_method, Literal["seq_order", "dedicated"])
            self._dedicated = method == "dedicated"
            defaults = (
                given_options(self.options, *(field.name for field in dataclasses.fields(DatasetOptions))) | ordering
            )
            first = self._make_copy(dataset, defaults, 0, num_workers)
            copies = num_workers if self._dedicated or _has_postprocessing(first) else 1
            if copies > 1 and first is dataset:
                raise OptionError("dataset", "must be a dict here, since each worker needs a dataset of its own.")
            self.parts = [first, *(self._make_copy(dataset, defaults, number, copies) for number in range(1, copies))]
        self._copies = self.parts
        self.use_workers(num_workers // copies, buffer_size)
        self.labels, self.vocabularies = dict(first.labels), first.vocabularies

    def _make_copy(self, spec: Any, defaults: dict[str, Any], number: int, count: int) -> Dataset:
        """Make copy `number` of `count`. With "dedicated" sharding, each copy has its own shard."""
        if self._dedicated:
            shards, shard = self.options._num_shards, self.options._shard_index
            defaults = {**defaults, "_num_shards": shards * count, "_shard_index": shard * count + number}
        return make_part(self, spec, self.name, defaults)

    def nested(self) -> list[Dataset]:
        return self._copies

    @property
    def _order_owner(self) -> Dataset:
        return self._copies[0]._order_owner

    def _filter_files(self) -> list[str]:
        return self._copies[0]._filter_files()

    def _passes_filters(self, tags: Sequence[str]) -> Array:
        return self._copies[0]._passes_filters(tags)

    def describe(self) -> TensorDict:
        return self.parts[0].describe()

    def get_total_num_seqs(self) -> int:
        return self.parts[0].get_total_num_seqs()

    def corpus_tags(self, indices: Array) -> list[str]:
        return self.parts[0].corpus_tags(indices)

    def _is_same_seq(self, index: int, other: int) -> bool:
        return self.parts[0]._is_same_seq(index, other)

    def get_all_tags(self) -> list[str]:
        return self.parts[0].get_all_tags()

    def get_current_seq_order(self) -> Array:
        order = super().get_current_seq_order()
        for number, at, inner in self._by_part(order.copy()):
            order[at] = self.parts[number].get_current_seq_order()[inner]
        return order

    @property
    def takes_given_order(self) -> bool:
        return self._copies[0].takes_given_order

    def _begin_epoch(self, epoch: int, seq_list: Sequence[str] | None, seq_order: Sequence[int] | None) -> None:
        """Begin the epoch in the first copy. Any other copies get their own shard, or every n-th sequence."""
        first = self._copies[0]
        first.init_seq_order(epoch, seq_list, seq_order)
        shards = self._dedicated and seq_list is None and seq_order is None
        self.parts = self._copies if not self.placement.as_stored and (shards or first.takes_given_order) else [first]
        if shards:
            for part in self.parts[1:]:
                part.init_seq_order(epoch)
        elif len(self.parts) > 1:
            order = first.get_current_seq_order().tolist()
            for number, part in enumerate(self.parts):
                part.init_seq_order(epoch, seq_order=order[number :: len(self.parts)])


def _has_postprocessing(dataset: Dataset) -> bool:
    """Return whether the dataset contains a `PostprocessingDataset`, whose `rng` ties its results to the worker."""
    return isinstance(dataset, PostprocessingDataset) or any(map(_has_postprocessing, dataset.nested()))
