"""DistributeFilesDataset: a corpus of many files, of which each sub-epoch opens only its share."""

import functools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.datasets.wrappers.parts import (
    EPOCH_OPTIONS,
    ORDER_OPTIONS,
    given_options,
    make_part,
    refuse_given_order,
)
from tfengine.data.datasets.wrappers.routing import RoutingDataset
from tfengine.data.factory import init_dataset, user_classes
from tfengine.data.io.file_lists import balance_by_size, list_files, paths_in, size_in_bytes, split_by_size
from tfengine.data.options.dataset_options import check_at_least, dataset_option_errors
from tfengine.data.placement import Placement
from tfengine.data.workers.pickling import ProcessLocal
from tfengine.data.workers.processes import HAS_WORKERS, Worker
from tfengine.errors import DataError, OptionError
from tfengine.options import check_option
from tfengine.tensor import TensorDict

logger = logging.getLogger("tfengine.data")


class _PreparedEpochs(ProcessLocal, dict[int, Dataset | Worker]):
    """Holds, for each upcoming epoch, its dataset or the worker process that is making it."""

    def keep_only(self, epochs: range) -> None:
        """Close and remove the entries outside `epochs`, and workers that can no longer be used."""
        for epoch, entry in list(self.items()):
            if epoch not in epochs or (isinstance(entry, Worker) and not entry.is_usable):
                self.pop(epoch).close()


class DistributeFilesDataset(RoutingDataset):
    """Spreads many files over sub-epochs and ranks. `get_sub_epoch_dataset(files)` gives the dataset of each share."""

    _options_passed_on = EPOCH_OPTIONS

    def __init__(
        self,
        *,
        files: Any,
        get_sub_epoch_dataset: Callable[[list[Any]], Any],
        use_worker_proc: bool = True,
        preload_next_n_sub_epochs: int | None = None,
        buffer_size: int = 1,
        distrib_shard_files: bool = False,
        sharding_fix: bool | None = None,
        **options: Any,
    ) -> None:
        self.parts, self._prepared = [], _PreparedEpochs()
        super().__init__(**options)
        with dataset_option_errors(self.name):
            self._get_sub_epoch_dataset = check_option(
                "get_sub_epoch_dataset", get_sub_epoch_dataset, Callable[..., Any]
            )
            self._uses_child = check_option("use_worker_proc", use_worker_proc, bool) and HAS_WORKERS
            if preload_next_n_sub_epochs is None:
                preload_next_n_sub_epochs = 1 if self._uses_child else 0
            self._preload = check_at_least(0, "preload_next_n_sub_epochs", preload_next_n_sub_epochs)
            self.buffer_size = check_option("buffer_size", buffer_size, int)
            self.distrib_shard_files = check_option("distrib_shard_files", distrib_shard_files, bool)
            if check_option("sharding_fix", sharding_fix, bool | None) is False:
                raise OptionError("sharding_fix", "False would shard twice and lose data. Remove it.")
            if self.options.seq_ordering not in ("default", "random", "sorted"):
                raise OptionError("seq_ordering", 'orders the files here. Use "default" or "random".')
            if misplaced := given_options(self.options, *ORDER_OPTIONS).keys() - {"partition_epoch"}:
                raise OptionError(min(misplaced), "does not apply to files. Move it into get_sub_epoch_dataset.")
            self.files = list_files(files)
            self._sizes = np.array([size_in_bytes(entry) for entry in self.files])
            parts = self.options.partition_epoch or 1
            if len(self.files) < parts:
                raise OptionError(
                    "partition_epoch", f"{len(self.files)} files cannot fill {parts} sub-epochs. Lower it."
                )
        # A file without sequences may not say what its keys are.
        for entry in self.files:
            sample = make_part(self, self._get_sub_epoch_dataset([entry]), self.name)
            if sample.get_data_keys():
                break
        self._refuse_partitions(sample)
        list_file = [files] if isinstance(files, str | os.PathLike) and os.path.isfile(files) else []
        self._source_files = list(dict.fromkeys([*paths_in([list_file, self.files]), *sample.source_files()]))
        self._tensors, self.labels, self._parts_shard = sample.describe(), dict(sample.labels), sample.shards_itself
        self._first_labels = {key: (sample.label_names(key), paths_in(entry)[0]) for key in self._tensors}
        self.vocabularies, self._incomplete_keys = sample.vocabularies, sample.incomplete_keys()
        self._later_labels: dict[str, list[str]] = {}

    def incomplete_keys(self) -> dict[str, str]:
        return self._incomplete_keys

    def _adopt_first_labels(self, part: Dataset) -> Dataset:
        """Give a sub-epoch's dataset the label ids of the first file, and return it."""
        for key, (wanted, path) in self._first_labels.items():
            if wanted:
                part.adopt_labels(key, wanted, path)
            elif (names := part.label_names(key)) and self._later_labels.setdefault(key, names) != names:
                raise DataError(
                    f'dataset "{self.name}", key "{key}": the files name their labels differently, and {path} names '
                    "none to map them to. List a file with the labels first."
                )
        return part

    def _refuse_partitions(self, dataset: Dataset) -> None:
        if (dataset.options.partition_epoch or 1) > 1:
            raise DataError(
                f'dataset "{self.name}": get_sub_epoch_dataset gives a dataset with partition_epoch, which would '
                "lose data. Move that option to the DistributeFilesDataset."
            )
        for part in dataset.nested():
            self._refuse_partitions(part)

    def source_files(self) -> list[str]:
        """Return all files, and any others that the first file's dataset reads. This is the same in every sub-epoch."""
        return list(self._source_files)

    def describe(self) -> TensorDict:
        return self._tensors

    @functools.cached_property
    def _all_tags(self) -> list[str]:
        return make_part(self, self._get_sub_epoch_dataset(self.files), self.name).get_all_tags()

    def get_all_tags(self) -> list[str]:
        return list(self._all_tags)

    def get_total_num_seqs(self) -> int:
        return len(self._all_tags)

    @property
    def shards_itself(self) -> bool:
        return self.distrib_shard_files or self._parts_shard

    def set_placement(self, placement: Placement) -> None:
        self.close()
        self.placement = placement

    def finish_old_pass(self, epoch: int, num_ranks: int) -> None:
        self.close()
        self.old_pass = epoch, num_ranks

    def use_workers(self, count: int, buffer_size: int = 0) -> None:
        Dataset.use_workers(self, count, buffer_size)  # remembered for the parts to come
        super().use_workers(count, buffer_size)

    def close(self) -> None:
        self._prepared.keep_only(range(0))
        super().close()

    def _files_of(self, epoch: int) -> list[Any]:
        """Return the entries of `files` that this rank reads in a sub-epoch."""
        options, order = self._order_options, np.arange(len(self.files))
        parts, shards, shard = options.partition_epoch or 1, options._num_shards, options._shard_index
        if options.seq_ordering == "random":
            # Ranks that share out the files must agree on their order, whatever their own seeds.
            seed = options.seed(epoch) % 2**32 if self.shards_itself else self._seed_of(epoch)
            order = np.random.RandomState(seed).permutation(order)
        # A sub-epoch has the same files for any number of ranks, since that number may change within a full epoch.
        # Only a full epoch that tfengine 0.1.0 began has a separate slice of files for each of its ranks.
        count = 1
        if self.distrib_shard_files and self.old_pass:
            old_epoch, old_num_ranks = self.old_pass
            if options.first_sub_epoch(old_epoch) == options.first_sub_epoch(epoch):
                count = old_num_ranks
        shares = split_by_size(self._sizes[order].tolist(), count * shards * parts)
        runs = [order[share] for share in shares[shard * parts + (epoch - 1) % parts :: shards * parts]]
        order = np.concatenate(runs)
        if count == self.placement.num_ranks:
            order = runs[self.placement.rank]
        elif self.distrib_shard_files:
            order = order[balance_by_size(self._sizes[order].tolist(), self.placement.num_ranks)[self.placement.rank]]
        return [self.files[number] for number in order]

    def _dataset_factory(self, epoch: int) -> Callable[[], Dataset]:
        """Return a function that makes and orders the dataset of a sub-epoch. It can be sent to a worker process."""
        placement = replace(self.placement, rank=0, num_ranks=1) if self.distrib_shard_files else self.placement
        return functools.partial(
            _make_and_order,
            _resolve_user_classes(self._get_sub_epoch_dataset(self._files_of(epoch))),
            {"name": self.name, **given_options(self.options, "random_seed_offset")},
            replace(placement, is_share=True),
            (epoch - 1) // (self._order_options.partition_epoch or 1) + 1,
            (self.options.num_workers, self.buffer_size),
        )

    def _begin_epoch(self, epoch: int, seq_list: Sequence[str] | None, seq_order: Sequence[int] | None) -> None:
        """Switch to this sub-epoch's dataset, and start preparing those of the next sub-epochs."""
        refuse_given_order(self, seq_list, seq_order)
        super().close()
        ahead = range(epoch + 1, epoch + 1 + (0 if self.placement.whole else self._preload))
        self._prepared.keep_only(range(epoch, ahead.stop))
        self.parts = [self._adopt_first_labels(self._take_dataset(epoch))] if self._files_of(epoch) else []
        if not self.parts:
            logger.warning(
                'dataset "%s": its %d files leave none for this rank or shard in epoch %d.',
                *(self.name, len(self.files), epoch),
            )
        for later in ahead:
            if later not in self._prepared and self._files_of(later):
                self._prepared[later] = self._start_preparing(self._dataset_factory(later))

    def _take_dataset(self, epoch: int) -> Dataset:
        """Return the dataset of a sub-epoch: the preloaded one, or else a new one."""
        ready = self._prepared.pop(epoch) if epoch in self._prepared else self._dataset_factory(epoch)()
        if not isinstance(ready, Worker):
            return ready
        try:
            return ready.result()
        finally:
            ready.close()

    def _start_preparing(self, factory: Callable[[], Dataset]) -> Dataset | Worker:
        if not self._uses_child:
            return factory()
        worker = Worker(f'dataset "{self.name}"')
        worker.submit(_run_factory, factory)
        return worker


def _make_and_order(
    spec: Any, defaults: dict[str, Any], placement: Placement, epoch: int, workers: tuple[int, int]
) -> Dataset:
    dataset = init_dataset(spec, default_kwargs=defaults, placement=placement)
    dataset.use_workers(*workers)
    dataset.init_seq_order(epoch)
    return dataset


def _run_factory(state: dict[str, Any], factory: Callable[[], Dataset]) -> Dataset:
    """Make a dataset in a worker. Only its index and order are sent back: the parent reads the data faster itself."""
    return factory()


def _resolve_user_classes(spec: Any) -> Any:
    """Replace the names of a config's dataset classes with the classes, which a worker could not look up by name."""
    if not isinstance(spec, Mapping):
        return spec
    nested = {
        key: _resolve_user_classes(value)
        for key, value in spec.items()
        if key in ("dataset", "datasets") or "class" not in spec
    }
    name = spec.get("class")
    return {**spec, **nested, **({"class": user_classes().get(name, name)} if isinstance(name, str) else {})}
