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

_TURNS_AT_ONCE = 1024
_MIXINGS = ("random_dataset", "interleave", "reversed")


class CombinedDataset(RoutingDataset):
    """`data_map` gives each pair of a part and its key a common name. Parts line up in the order of their names."""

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
            self._noise = check_option(
                "interleave_gumbel_scale", interleave_gumbel_scale, float | Literal["remaining"] | None
            )
            if self._noise and self._mixing != "interleave":
                raise OptionError(
                    "interleave_gumbel_scale", 'needs the seq_ordering "interleave". Set that, or remove it.'
                )
            self.datasets = make_named_parts(self, datasets, [name for name, _ in mapped], {})
            self._sample_sizes = self._parse_sample_sizes(sampling_sizes)
        self.parts = list(self.datasets.values())
        self._keys = [{key: own for (part, own), key in mapped.items() if part == name} for name in self.datasets]
        # Of the parts with a key, the last of those that name the most labels describes it.
        ranked = sorted(mapped, key=lambda source: len(self.datasets[source[0]].label_names(source[1])))
        sources = {mapped[name, own]: (self.datasets[name], own) for name, own in ranked}
        self._tensors = inherit_keys(self, sources, data_dims, data_dtypes)
        for (name, own), key in mapped.items():
            if (found := self.datasets[name].tensor(own)).shape != self._tensors[key].shape:
                raise DataError(
                    f'dataset "{self.name}", key "{key}": is {found.describe()} in "{name}", but '
                    f'{self._tensors[key].describe()} in "{sources[key][0].name}". Map them to different keys.'
                )
            self.datasets[name].adopt_labels(own, self.label_names(key), f'dataset "{sources[key][0].name}"')
        self._planned: Array | None = None

    def _parse_sample_sizes(self, value: Any) -> list[int] | None:
        if not (sizes := check_option("sampling_sizes", value, int | Mapping[str, int] | None)):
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
        refuse_given_order(self, seq_list, seq_order)
        for part in self.parts:
            part.init_seq_order(self._epoch_of(part, epoch))
        method, sizes = (None, None) if self.placement.whole else (self._mixing, self._sample_sizes)
        self._planned = None
        if method in ("interleave", "reversed") or not self.knows_num_seqs:
            self._refuse_joint_order(bool(sizes))
            return
        chosen = [np.arange(part.num_seqs) for part in self.parts]
        if sizes:
            chosen = [
                (np.arange(n) + (epoch - 1) // _sub_epochs(part) * n) % len(own) if len(own) else own
                for part, own, n in zip(self.parts, chosen, sizes, strict=True)
            ]
        joined = mixing.ConcatenatedEpochs(self, self.parts, chosen, shuffle_parts=method == "random_dataset")
        joined.init_seq_order(epoch)
        order = joined.get_current_seq_order()
        self._planned = joined.part_of[order]
        for number, part in enumerate(self.parts):
            wanted = joined.seq_idx_of[order[self._planned == number]]
            if not np.array_equal(wanted, np.arange(len(wanted))) or (part.epoch != epoch and part.takes_given_order):
                part.init_seq_order(epoch, seq_order=part.get_current_seq_order()[wanted].tolist())

    def _epoch_of(self, part: Dataset, epoch: int) -> int:
        """A part keeps one order throughout a pass, or the sub-epochs would overlap."""
        if _sub_epochs(part) > 1:  # each pass takes the next of them
            return (epoch - 1) // (self._order_options.partition_epoch or 1) + 1
        return self._order_options.first_sub_epoch(epoch)

    def _refuse_joint_order(self, samples: bool) -> None:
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
        if self._routes and self._planned is None and self.knows_num_seqs:
            return sum(part.num_seqs for part in self.parts)  # without drawing every turn first
        return super().num_seqs

    def _part_numbers(self) -> Iterator[Array]:
        if self._planned is not None:
            yield self._planned
            return
        turns = mixing.take_turns(self.parts, self._chooser())
        while numbers := list(itertools.islice(turns, min(self.block_size, _TURNS_AT_ONCE))):
            yield np.array(numbers)

    def _chooser(self) -> mixing.Chooser:
        draws = np.random.RandomState(self.seed)
        match None if self.placement.whole else self._mixing:
            case "interleave":
                return mixing.least_advanced(self.parts, self._noise, draws)
            case "random_dataset":
                return mixing.by_estimates(self.parts, draws)
            case "reversed":
                return lambda left, _: left[-1]
        return lambda left, _: left[0]


def _sub_epochs(dataset: Dataset) -> int:
    """The most that the dataset, or one inside it, is partitioned into."""
    return max([dataset.options.partition_epoch or 1, *map(_sub_epochs, dataset.nested())])
