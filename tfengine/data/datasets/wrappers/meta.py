"""MetaDataset: the keys of several datasets, joined by tag."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.datasets.wrappers.parts import (
    EPOCH_OPTIONS,
    ORDER_OPTIONS,
    SHARD_OPTIONS,
    given_options,
    inherit_keys,
    make_named_parts,
    make_part,
    no_corpus_index_error,
    overruled_options,
)
from tfengine.data.io.tag_files import read_lengths, read_tag_lists
from tfengine.data.options.dataset_options import dataset_option_errors
from tfengine.data.ragged import Array, Spans
from tfengine.errors import DataError, OptionError, suggest
from tfengine.options import check_option
from tfengine.tensor import TensorDict


class MetaDataset(Dataset):
    """Joins the keys of several datasets, its parts, by tag.

    `data_map` maps each key to a part and that part's key. The main part supplies the list of sequences: it is
    `seq_order_control_dataset`, or else the part that gives "data".
    """

    _options_passed_on: Sequence[str] = ("random_seed_offset",)

    def __init__(
        self,
        datasets: Mapping[str, Any],
        data_map: Mapping[str, tuple[str, str]],
        seq_list_file: str | Mapping[str, str] | None = None,
        seq_order_control_dataset: str | None = None,
        seq_lens_file: str | None = None,
        data_dims: Any = None,
        data_dtypes: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        with dataset_option_errors(self.name):
            self._sources = check_option("data_map", data_map, Mapping[str, Sequence[str]])
            if any(len(source) != 2 for source in self._sources.values()):
                raise OptionError("data_map", 'needs pairs of a dataset and its key: {"data": ("features", "data")}.')
            self._list_file = check_option("seq_list_file", seq_list_file, str | Mapping[str, str] | None)
            self._lens_file = check_option("seq_lens_file", seq_lens_file, str | None)
            control = check_option("seq_order_control_dataset", seq_order_control_dataset, str | None)
            names = [name for name, _ in self._sources.values()]
            if control and control not in names:
                raise OptionError(
                    "seq_order_control_dataset", f'"{control}" is not in data_map. {suggest(control, names)}'
                )
        self._main_part = control or self._sources.get("data", names)[0]
        self.datasets = make_named_parts(
            self, datasets, names, {control: self._options_for_control()} if control else {}
        )
        if not (control or self._list_file) and overruled_options(self.datasets[self._main_part], self):
            control = self._main_part  # the only way for its options to apply
            if defaults := self._options_for_control():
                self.datasets[control] = make_part(self, datasets[control], f"{self.name}_{control}", defaults)
        self._is_controlled = bool(control)
        if control:
            self._options_passed_on = EPOCH_OPTIONS
        for name, part in self.datasets.items():
            if name != control and (overruled := overruled_options(part, self._order_owner)):
                raise DataError(
                    f'dataset "{part.name}", option "{overruled[0]}": has no effect, since "{self._order_owner.name}" '
                    'makes the order. Remove it, move it there, or name this part in "seq_order_control_dataset".'
                )
        sources = {key: (self.datasets[name], own) for key, (name, own) in self._sources.items()}
        self._tensors = inherit_keys(self, sources, data_dims, data_dtypes)
        self.block_size = min(part.block_size for part in self.nested())

    def _options_for_control(self) -> dict[str, Any]:
        """Return the options to pass on to the controlling part. The filter is applied here instead."""
        options = given_options(self.options, "seq_ordering", "fixed_random_seed", *ORDER_OPTIONS, *SHARD_OPTIONS)
        options.pop("seq_list_filter_file", None)
        if options.get("seq_ordering") == "sorted":  # the default for a dev set, where the order does not matter
            del options["seq_ordering"]
        return options

    @property
    def _order_owner(self) -> Dataset:
        return self.datasets[self._main_part]._order_owner if self._is_controlled else self

    def _filter_files(self) -> list[str]:
        inner = [path for part in self.nested() for path in part._filter_files()]
        return list(dict.fromkeys([*super()._filter_files(), *inner]))

    def _passes_filters(self, tags: Sequence[str]) -> Array:
        passes = super()._passes_filters(tags)
        for name, part in self.datasets.items():
            if part._filter_files():
                own = (
                    dict(zip(self._listed_tags[self._main_part], self._listed_tags[name], strict=True))
                    if self._list_file
                    else {}
                )
                passes &= part._passes_filters([own.get(tag, tag) for tag in tags])
        return passes

    @property
    def takes_given_order(self) -> bool:
        return all(part.takes_given_order for part in self.nested())

    def read_seq(self, index: int) -> NoReturn:
        raise no_corpus_index_error(self)

    def use_workers(self, count: int, buffer_size: int = 0) -> None:
        for part in self.nested():
            part.use_workers(count, buffer_size)

    @property
    def prefetch_depth(self) -> int:
        return max((part.prefetch_depth for part in self.nested()), default=0)

    def nested(self) -> list[Dataset]:
        return list(self.datasets.values())

    def own_files(self) -> list[str]:
        lists = self._list_file.values() if isinstance(self._list_file, Mapping) else [self._list_file]
        return [path for path in (*lists, self._lens_file) if path]

    def incomplete_keys(self) -> dict[str, str]:
        inner = {name: part.incomplete_keys() for name, part in self.datasets.items()}
        return {key: inner[name][own] for key, (name, own) in self._sources.items() if own in inner[name]}

    def absent_keys(self) -> set[str]:
        return {key for key, (name, own) in self._sources.items() if own in self.datasets[name].absent_keys()}

    def describe(self) -> TensorDict:
        return self._tensors

    @functools.cached_property
    def _listed_tags(self) -> dict[str, list[str]]:
        """Each part's tags for the sequences of `seq_list_file`."""
        return read_tag_lists(self._list_file, list(self.datasets))

    def get_total_num_seqs(self) -> int:
        return (
            len(self._listed_tags[self._main_part])
            if self._list_file
            else self.datasets[self._main_part].get_total_num_seqs()
        )

    def corpus_tags(self, indices: Array) -> list[str]:
        if self._list_file:
            return [self._listed_tags[self._main_part][index] for index in indices.tolist()]
        return self.datasets[self._main_part].corpus_tags(indices)

    def _is_same_seq(self, index: int, other: int) -> bool:
        if self._list_file:
            return all(tags[index] == tags[other] for tags in self._listed_tags.values())
        return self.datasets[self._main_part]._is_same_seq(index, other)

    def _sort_lengths(self) -> Array:
        if self._lens_file:
            return read_lengths(self._lens_file, self.get_all_tags(), key="data")
        return super()._sort_lengths()

    def _default_sort_lengths(self) -> Array:
        main_part, tags = self.datasets[self._main_part], self.get_all_tags()
        self._order_part(main_part, tags, np.arange(len(tags)))
        lengths = main_part.get_lengths(np.arange(len(tags)))
        return lengths.get("data", next(iter(lengths.values())))

    def init_seq_order(
        self, epoch: int | None = None, seq_list: Sequence[str] | None = None, seq_order: Sequence[int] | None = None
    ) -> bool:
        """Begin an epoch: get the order from the controlling part or from the own options, and give it to each part."""
        others, main_part = dict(self.datasets), self.datasets[self._main_part]
        if self._is_controlled and seq_list is None and seq_order is None:
            others.pop(self._main_part).init_seq_order(epoch)
            tags = main_part._epoch_tags()
            if self._list_file:
                super().init_seq_order(epoch, seq_list=tags)
            else:
                self.epoch, self._epoch_order.indices = epoch, main_part.get_current_seq_order()
            if len(tags) and self._filter_files() != main_part._filter_files():
                filtered = self._epoch_order.apply_filters(self, self.get_current_seq_order(), epoch or 1)
                self._epoch_order.indices = filtered
                tags, others = self.corpus_tags(filtered), self.datasets
        else:
            super().init_seq_order(epoch, seq_list, seq_order)
            tags = self.corpus_tags(self.get_current_seq_order())
        order = self.get_current_seq_order()
        if others and self._main_part not in others and main_part.takes_given_order and not self._list_file:
            main_part._epoch_order.refuse_ambiguous_tags(main_part, tags, "they cannot be looked up by tag")
        for name, part in others.items():
            own = [self._listed_tags[name][index] for index in order.tolist()] if self._list_file else tags
            self._order_part(part, own, order)
        return True

    def _order_part(self, part: Dataset, tags: list[str], order: Array) -> None:
        """Begin the epoch in a part, with the sequences that it knows as `tags`. `order` has their corpus indices."""
        if len(self.datasets) == 1 and not self._list_file:  # nothing is joined, so tags may repeat
            part.init_seq_order(self.epoch, seq_order=order.tolist())
            return
        index_of_tag = part._epoch_order.index_of_tag(part) if tags else {}
        if missing := [tag for tag in tags if tag not in index_of_tag]:
            raise DataError(
                f'dataset "{self.name}": "{part.name}" lacks the sequence "{missing[0]}" ({len(missing)} in all). '
                "Add it there, or list the sequences that all parts have in seq_list_file."
            )
        if self._order_owner.options.unique_seq_tags:
            part.init_seq_order(self.epoch, seq_order=[index_of_tag[tag] for tag in tags])
        else:
            part.init_seq_order(self.epoch, seq_list=tags)

    def get_tags(self, seq_idx: Array) -> list[str]:
        return self.datasets[self._main_part].get_tags(seq_idx)

    def get_lengths(self, seq_idx: Array) -> dict[str, Array]:
        lengths = {name: part.get_lengths(seq_idx) for name, part in self.datasets.items()}
        return {key: lengths[self._sources[key][0]][self._sources[key][1]] for key in self._tensors}

    def prefetch(self, seq_idx: Array) -> None:
        for part in self.nested():
            part.prefetch(seq_idx)

    def read_rows(self, seq_idx: Array, spans: Mapping[str, Spans]) -> dict[str, Array]:
        # Key by key, since two keys may want different frames of one source.
        sources = {key: self._sources[key] for key in spans}
        return {
            key: self.datasets[name].get_rows(seq_idx, {own: spans[key]})[own] for key, (name, own) in sources.items()
        }
