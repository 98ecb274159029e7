"""CombinedDataset: the sequences of several corpora, in one epoch."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.datasets.wrappers import mixing
from tfengine.data.datasets.wrappers.parts import (
    ORDER_OPTIONS,
    SHARD_OPTIONS,
    given_options,
    inherit_keys,
    make_named_parts,
    refuse_given_order,
)
from tfengine.data.datasets.wrappers.routing import RoutingDataset
from tfengine.data.options.dataset_options import dataset_option_errors
from tfengine.data.placement import Placement
from tfengine.data.ragged import Array
from tfengine.errors import DataError, OptionError
from tfengine.options import check_option
from tfengine.tensor import TensorDict

_CHOICES_AT_ONCE = 1024
_MIXINGS = ("random_dataset", "interleave", "reversed")


class CombinedDataset(RoutingDataset):
    """Mixes the sequences of several datasets, its parts, which are ordered by name.

    `data_map` maps each pair of a part and its key to a common key.
    """

    _options_passed_on = ("random_seed_offset", "seq_ordering")

    def __init__(
        self,
        datasets: Mapping[str, Any],
        data_map: Mapping[tuple[str, str], str],
        sampling_sizes: int | Mapping[str, int] | None = None,
        data_dims: Any = None,
        data_dtypes: Mapping[str, str] | None = None,
        interleave_gumbel_scale: float | str | None = None,
        seq_ordering: str | Callable[..., str] = "default",
        **options: Any,
    ) -> None:
        self._mixing = seq_ordering if seq_ordering in _MIXINGS else None
        super().__init__(seq_ordering="default" if self._mixing else seq_ordering, **options)
        with dataset_option_errors(self.name):
            mapped = check_option("data_map", data_map, Mapping[Any, str])
            if not all(isinstance(source, tuple) and len(source) == 2 for source in mapped):
                raise OptionError("data_map", 'needs pairs of a dataset and its key: {("books", "data"): "data"}.')
            self._gumbel_scale = check_option(
                "interleave_gumbel_scale", interleave_gumbel_scale, float | Literal["remaining"] | None
            )
            if self._gumbel_scale and self._mixing != "interleave":
                raise OptionError(
                    "interleave_gumbel_scale", 'needs the seq_ordering "interleave". Set that, or remove it.'
                )
            self.datasets = make_named_parts(self, datasets, [name for name, _ in mapped], {})
            self._sample_sizes = self._parse_sample_sizes(sampling_sizes)
        self.parts = list(self.datasets.values())
        self._keys = [{key: own for (part, own), key in mapped.items() if part == name} for name in self.datasets]
        # A key is described by the part that names the most labels for it; among equals, by the last one.
        ranked = sorted(mapped, key=lambda source: len(self.datasets[source[0]].label_names(source[1])))
        sources = {mapped[name, own]: (self.datasets[name], own) for name, own in ranked}
        self._tensors = inherit_keys(self, sources, data_dims, data_dtypes)
        for (name, own), key in mapped.items():
            found = self.datasets[name].tensor(own)
            if found.shape != self._tensors[key].shape:
                raise DataError(
                    f'dataset "{self.name}", key "{key}": is {found.describe()} in "{name}", but '
                    f'{self._tensors[key].describe()} in "{sources[key][0].name}". Map them to different keys.'
                )
            self.datasets[name].adopt_labels(own, self.label_names(key), f'dataset "{sources[key][0].name}"')
        self._planned_parts: Array | None = None

    def _parse_sample_sizes(self, value: Any) -> list[int] | None:
        sizes = check_option("sampling_sizes", value, int | Mapping[str, int] | None)
        if not sizes:
            return None
        sizes = sizes if isinstance(sizes, Mapping) else dict.fromkeys(self.datasets, sizes)
        if set(sizes) != set(self.datasets) or min(sizes.values()) < 0:
            raise OptionError("sampling_sizes", f"needs a count for exactly these: {', '.join(self.datasets)}.")
        if self._mixing or (self.options.partition_epoch or 1) > 1:
            raise OptionError("sampling_sizes", f"cannot be combined with {self._mixing or 'partition_epoch'}.")
        return [sizes[name] for name in self.datasets]

    def describe(self) -> TensorDict:
        return self._tensors

    def _key_in_part(self, number: int, key: str) -> str | None:
        return self._keys[number].get(key)

    def incomplete_keys(self) -> dict[str, str]:
        lacking: dict[str, str] = {}
        for part, keys in zip(self.parts, self._keys, strict=True):
            inner = part.incomplete_keys()
            lacking |= {key: inner[own] for key, own in keys.items() if own in inner}
            lacking |= {key: part.name for key in self._tensors if key not in keys}
        return lacking

    def get_total_num_seqs(self) -> int:
        return sum(part.get_total_num_seqs() for part in self.parts)

    def get_all_tags(self) -> list[str]:
        return [tag for part in self.parts for tag in part.get_all_tags()]

    def set_placement(self, placement: Placement) -> None:
        super().set_placement(placement)
        if placement.num_ranks > 1 and len({part.shards_itself for part in self.parts}) > 1:
            raise DataError(
                f'dataset "{self.name}": only some parts have distrib_shard_files, so every rank would get all of the '
                "others. Set it for all parts or for none."
            )

    def _begin_epoch(self, epoch: int, seq_list: Sequence[str] | None, seq_order: Sequence[int] | None) -> None:
        """Begin the epoch in each part, and plan the joint order unless the parts are mixed as they are read."""
        refuse_given_order(self, seq_list, seq_order)
        for part in self.parts:
            part.init_seq_order(self._epoch_for_part(part, epoch))
        method, sizes = (None, None) if self.placement.whole else (self._mixing, self._sample_sizes)
        self._planned_parts = None
        if method in ("interleave", "reversed") or not self.knows_num_seqs:
            self._refuse_joint_order(bool(sizes))
            return
        chosen = [np.arange(part.num_seqs) for part in self.parts]
        if sizes:
            for number, (part, size) in enumerate(zip(self.parts, sizes, strict=True)):
                if available := len(chosen[number]):
                    first = (epoch - 1) // _max_partition_epoch(part) * size  # continue where the last epoch ended
                    chosen[number] = (first + np.arange(size)) % available
        joined = mixing.ConcatenatedEpochs(self, self.parts, chosen, shuffle_parts=method == "random_dataset")
        joined.init_seq_order(epoch)
        order = joined.get_current_seq_order()
        self._planned_parts = joined.part_of[order]
        for number, part in enumerate(self.parts):
            wanted = joined.seq_idx_of[order[self._planned_parts == number]]
            if not np.array_equal(wanted, np.arange(len(wanted))) or (part.epoch != epoch and part.takes_given_order):
                part.init_seq_order(epoch, seq_order=part.get_current_seq_order()[wanted].tolist())

    def _epoch_for_part(self, part: Dataset, epoch: int) -> int:
        """Return the epoch for a part. It stays the same throughout a full epoch, or the sub-epochs would overlap."""
        if _max_partition_epoch(part) > 1:  # each full epoch takes the part's next sub-epoch
            return (epoch - 1) // (self._order_options.partition_epoch or 1) + 1
        return self._order_options.first_sub_epoch(epoch)

    def _refuse_joint_order(self, samples: bool) -> None:
        """Raise a `DataError` for any option that needs the whole joint order, which is not known ahead."""
        # "sorted" is the default for a dev set, where the order does not matter.
        given = {
            **given_options(self._order_options, *ORDER_OPTIONS, *SHARD_OPTIONS),
            "sampling_sizes": samples,
            "seq_ordering": not self.placement.whole and self.options.seq_ordering not in ("default", "sorted"),
        }
        if names := [name for name, value in given.items() if value]:
            raise DataError(
                f'dataset "{self.name}", option "{names[0]}": cannot apply, since the parts are mixed as they are read '
                f"({self._mixing or 'one has map_seq_stream'}). Move it into the parts."
            )

    @property
    def num_seqs(self) -> int:
        if self._routes and self._planned_parts is None and self.knows_num_seqs:
            return sum(part.num_seqs for part in self.parts)  # faster than choosing a part for every sequence
        return super().num_seqs

    def _part_numbers(self) -> Iterator[Array]:
        if self._planned_parts is not None:
            yield self._planned_parts
            return
        choices = mixing.choose_parts(self.parts, self._chooser())
        while numbers := list(itertools.islice(choices, min(self.block_size, _CHOICES_AT_ONCE))):
            yield np.array(numbers)

    def _chooser(self) -> mixing.Chooser:
        """Return the function that chooses the next part, for parts that are mixed as they are read."""
        rng = np.random.RandomState(self.seed)
        match None if self.placement.whole else self._mixing:
            case "interleave":
                return mixing.least_advanced_chooser(self.parts, self._gumbel_scale, rng)
            case "random_dataset":
                return mixing.random_chooser(self.parts, rng)
            case "reversed":
                return lambda left, _: left[-1]
        return lambda left, _: left[0]


def _max_partition_epoch(dataset: Dataset) -> int:
    """Return the largest `partition_epoch` of the dataset and those inside it."""
    return max([dataset.options.partition_epoch or 1, *map(_max_partition_epoch, dataset.nested())])
