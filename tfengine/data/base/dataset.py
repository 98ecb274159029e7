"""`Dataset`, the base class of all datasets. Its sections follow the life of an epoch: describe, order, plan, read."""

import abc
import dataclasses
import functools
import inspect
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from tfengine.data.base.checks import validate_seq
from tfengine.data.base.epoch_order import EpochOrder, mask_of_listed_tags
from tfengine.data.base.labels import LabelMap, are_named, check_vocabulary
from tfengine.data.base.seq_reader import SeqReader
from tfengine.data.batching.batch import Segments
from tfengine.data.batching.batch_set import BatchSetGenerator
from tfengine.data.batching.planning import Planner
from tfengine.data.options.batch_options import BatchOptions
from tfengine.data.options.dataset_options import DatasetOptions, dataset_option_errors
from tfengine.data.options.ordering import random_for_tag
from tfengine.data.placement import ALONE, Placement
from tfengine.data.ragged import Array, Seq, Spans
from tfengine.errors import DataError, suggest
from tfengine.limits import SEQ_LENGTH
from tfengine.options import parse_options
from tfengine.tensor import Tensor, TensorDict

logger = logging.getLogger("tfengine.data")


class Dataset(abc.ABC):
    """A corpus of sequences, which is read one epoch at a time.

    A subclass defines :meth:`describe`, :meth:`get_total_num_seqs` and :meth:`read_seq`. It may override
    :meth:`corpus_tags` to name its sequences, and :meth:`corpus_lengths` and :meth:`read_rows` for speed.

    An ``index`` is a position in the corpus. A ``seq_idx`` is a position in the order of the current epoch, which
    :meth:`init_seq_order` sets. A dataset serves one thread at a time. A ``with`` block calls :meth:`close` at its end.

    :param options: The options that all datasets have, such as ``name``, ``seq_ordering`` and ``num_workers``.
    :raises DataError: If an option is unknown or has a bad value.
    """

    # Users' constructors need not call ours, so every attribute is a class default or is made on first use.

    vocabularies: Mapping[str, Any] = {}
    """The ``Vocabulary`` of each key that is made from text."""

    epoch: int | None = None
    """The epoch that :meth:`init_seq_order` was given last."""

    block_size: int = 32
    """How many sequences are planned at a time. Raise it if :meth:`corpus_lengths` is cheap."""

    options: DatasetOptions = DatasetOptions()
    """The parsed options that all datasets have."""

    placement: Placement = ALONE
    """The rank that reads this dataset."""

    buffer_size: int = 16  # sequences that each worker decodes ahead
    old_pass: tuple[int, int] | None = None  # the arguments of `finish_old_pass`

    _options_passed_on: Sequence[str] = ()
    """The options that the constructor has passed to inner datasets, so that a later change would have no effect."""

    _own_order_options: Sequence[str] = ()
    """The options of the subclass that are set, and that only have an effect if this dataset decides the order."""

    _placement_override: tuple[Placement, Placement] | None = None
    """The dataset's own placement, and the one that a call of `batches` has replaced it with."""

    _label_maps: Sequence[tuple[str, LabelMap]] = ()

    def __init__(self, **options: Any) -> None:
        with dataset_option_errors(options.get("name") or type(self).__name__):
            self.options = parse_options(DatasetOptions, options, also_known=_constructor_options(type(self)))

    @functools.cached_property
    def _epoch_order(self) -> EpochOrder:
        return EpochOrder()

    @functools.cached_property
    def _reader(self) -> SeqReader:
        return SeqReader()

    # 1. The corpus, by index. This is what a subclass defines.

    @abc.abstractmethod
    def describe(self) -> TensorDict:
        """Return the axes and dtype of each key. The result can serve as ``extern_data``."""

    @abc.abstractmethod
    def get_total_num_seqs(self) -> int:
        """Return the number of sequences in the corpus, before any partition or filter."""

    @abc.abstractmethod
    def read_seq(self, index: int) -> Mapping[str, Any]:
        """Read one sequence. Within an epoch, every call with the same index must give the same lengths.

        :param index: The position of the sequence in the corpus.
        :returns: For each key of :meth:`describe`, an array of that shape without the batch axis: ``[time, ...]``.
        """

    def corpus_tags(self, indices: Array) -> list[str]:
        """Return the tags (names) of some sequences. The default is ``seq-0``, ``seq-1`` and so on.

        :param indices: Positions in the corpus, as an integer array ``[n]``.
        """
        return [f"seq-{index}" for index in indices.tolist()]

    def corpus_lengths(self, indices: Array) -> dict[str, Array]:
        """Return the lengths of some sequences. The default reads them, so override it if an index has the lengths.

        :param indices: Positions in the corpus, as an integer array ``[n]``.
        :returns: For each key, the number of frames as an integer array ``[n]``. A scalar counts as one frame.
        """
        self._reader.gives_lengths = True
        lengths = [{key: len(rows) for key, rows in seq.items()} for seq in self._reader.read(self, indices.tolist())]
        return {key: np.array([seq[key] for seq in lengths], np.int64) for key in self._description}

    def get_all_tags(self) -> list[str]:
        """Return the tags of the whole corpus, in the stored order."""
        return self.corpus_tags(np.arange(self.get_total_num_seqs()))

    def own_files(self) -> list[str]:
        """Return the paths that this class reads, without those of inner datasets and of the common options.

        A job refuses to overwrite these files, and notices when they have changed before it resumes.
        """
        return []

    @functools.cached_property
    def labels(self) -> dict[str, list[str]]:
        """The label names of each key that has them. A subclass may assign this attribute."""
        return {}

    @functools.cached_property
    def name(self) -> str:
        """The name of the dataset in messages: the option ``name``, or else the name of the class."""
        return self.options.name or type(self).__name__

    @functools.cached_property
    def _description(self) -> TensorDict:
        return TensorDict(self.describe())

    def _read_validated_seq(self, index: int) -> Seq:
        """Call `read_seq`, and validate its result against `describe`. Every error names the sequence."""

        def location() -> str:
            return f'dataset "{self.name}", sequence "{self.corpus_tags(np.array([index]))[0]}"'

        def make_error(found: str) -> DataError:
            return DataError(f"{location()}: has {found}. Correct the sequence, or the description of the dataset.")

        try:
            return self._to_arrays(self.read_seq(index), make_error)
        except Exception as error:
            if location() not in str(error):
                error.add_note(f"while reading {location()}")
            raise

    def _to_arrays(self, seq: Mapping[str, Any], make_error: Callable[[str], DataError]) -> Seq:
        return validate_seq(seq, self._description, make_error)

    # 2. The order of an epoch. `EpochOrder` computes it.

    def init_seq_order(
        self, epoch: int | None = None, seq_list: Sequence[str] | None = None, seq_order: Sequence[int] | None = None
    ) -> bool:
        """Begin an epoch: decide which sequences it has, and in what order.

        :param epoch: The epoch, counted from 1. It seeds the order and the augmentation. None gives epoch 1's order.
        :param seq_list: Tags that replace the dataset's own order.
        :param seq_order: Corpus indices that replace the dataset's own order.
        :returns: Always True.
        :raises DataError: If the epoch would be empty, or a tag or index is not in the corpus.
        """
        # A wrapper may ask for lengths first, and then give the order. The sequences decoded for them are still valid.
        is_reordering = epoch == self.epoch and (seq_list is not None or seq_order is not None)
        self._reader.reset(keep_seqs=is_reordering)
        self.epoch, self._epoch_order.indices = epoch, None
        if seq_order is not None:
            order = self._epoch_order.from_indices(self, seq_order)
        elif seq_list is not None:
            order = self._epoch_order.from_tags(self, seq_list)
        else:
            with dataset_option_errors(self.name):
                order = self._select_seqs(self._epoch_order.from_options(self, epoch or 1), epoch or 1)
        self._epoch_order.indices = order
        self._reader.reset(keep_seqs=True)
        return True

    @property
    def takes_given_order(self) -> bool:
        """Whether :meth:`init_seq_order` accepts ``seq_list`` and ``seq_order``."""
        return True

    def get_current_seq_order(self) -> Array:
        """Return the corpus index of each ``seq_idx``, as an integer array ``[num_seqs]``.

        :raises DataError: If no epoch has begun.
        """
        order = self._epoch_order.indices
        if order is None:
            raise DataError(f'dataset "{self.name}": has no order yet. Call init_seq_order(epoch=...) first.')
        return order

    @property
    def num_seqs(self) -> int:
        """The number of sequences in the current epoch."""
        return len(self.get_current_seq_order())

    @property
    def knows_num_seqs(self) -> bool:
        """Whether :attr:`num_seqs` is known without reading the whole epoch. For a stream, it is not."""
        return True

    @property
    def estimated_num_seqs(self) -> int | None:
        """:attr:`num_seqs` once that is known, and until then the option ``estimated_num_seqs``."""
        return self.options.estimated_num_seqs if self._epoch_order.indices is None else self.num_seqs

    def count_up_to(self, most: int) -> int:
        """Return ``min(most, num_seqs)``, without reading a stream any further than that."""
        return min(most, self.num_seqs)

    def get_complete_frac(self, seq_idx: int) -> float:
        """Return the fraction of the epoch, from 0 to 1, that is complete after the sequence ``seq_idx``."""
        return min((seq_idx + 1) / (self.estimated_num_seqs or seq_idx + 2), 1.0)

    @property
    def seed(self) -> int:
        """The random seed of the current epoch."""
        return self._seed_of(self.epoch or 1)

    def seq_random(self, tag: str) -> np.random.Generator:
        """Return a random generator for augmenting the sequence with this tag.

        It depends only on the seed, the epoch and the tag, so it is the same for any order and number of workers. With
        ``fixed_random_seed`` it is also the same in every epoch.
        """
        return random_for_tag(*self._augmentation_seed, tag)

    def _seed_of(self, epoch: int, epochs_per_seed: int = 1) -> int:
        return (self.options.seed(epoch, epochs_per_seed) + self.placement.seed_offset) % 2**32

    @property
    def _augmentation_seed(self) -> tuple[int, int]:
        """The seed and the epoch. With `fixed_random_seed`, 0 replaces the epoch."""
        if self.options.fixed_random_seed is not None:
            return self.seed, 0
        return self.seed, self.epoch or 1

    # Built-in datasets override these to change the order.

    @property
    def _order_options(self) -> DatasetOptions:
        """The options that decide the order. A placement for the whole corpus switches some of them off."""
        if self.placement.whole:
            return self.options.for_whole_corpus(keeps_order=self.placement.keeps_order)
        return self.options

    @property
    def _order_owner(self) -> "Dataset":
        """The dataset whose options decide the order: this one, or one inside it."""
        return self

    def _custom_order(self, epoch: int) -> Array | None:
        """Return the corpus indices that replace those of `seq_ordering`, or None to use that option."""
        return None

    def _select_seqs(self, order: Array, epoch: int) -> Array:
        """Return the sequences of `order` to keep. This is the last step, after all the common options."""
        return order

    def _sort_lengths(self) -> Array:
        """Return the length that each sequence of the corpus is sorted by."""
        if self.options.seq_order_seq_lens_file:
            return self._epoch_order.lengths_from_file(self)
        return self._default_sort_lengths()

    def _default_sort_lengths(self) -> Array:
        """Return the lengths to sort by if no file gives them. Sub-epochs overlap if they differ between epochs."""
        lengths = self.corpus_lengths(np.arange(self.get_total_num_seqs()))
        return lengths.get("data", next(iter(lengths.values())))

    def _filter_files(self) -> list[str]:
        """Return each `seq_list_filter_file` that applies to this dataset."""
        return [self.options.seq_list_filter_file] if self.options.seq_list_filter_file else []

    def _passes_filters(self, tags: Sequence[str]) -> Array:
        """Return a boolean array [len(tags)] that is True for each tag that all of `_filter_files` list."""
        if not self.options.seq_list_filter_file:
            return np.ones(len(tags), bool)
        return mask_of_listed_tags(self.options.seq_list_filter_file, tags, self.name)

    def _is_same_seq(self, index: int, other: int) -> bool:
        """Return whether two corpus indices with the same tag are known to be one sequence that is listed twice."""
        return False

    def _empty_corpus_message(self) -> str:
        return "has no sequences. Check its files and options."

    # 3. Planning batches. The planner reads lengths, but no data.

    def generate_batches(self, **options: Any) -> BatchSetGenerator:
        """Plan the batches of the current epoch. Each of the four limits is a number for all keys, or a dict by key.

        :param recurrent_net: Required. True gives each sequence or chunk a row. False joins their frames into one row.
        :param batch_size: Required. The limit on rows times longest length. 0 or None leaves it to ``max_seqs``.
        :param max_seq_length: Leave out longer sequences or chunks. A negative number applies to ``classes`` only.
        :param min_seq_length: Leave out shorter sequences or chunks.
        :param max_pad_size: The limit on the padding frames in a batch.
        :param max_seqs: The maximum number of rows. The default, -1, is no limit.
        :param seq_drop: The probability that a sequence or chunk is left out.
        :param shuffle_batches: Shuffle the finished batches with the epoch's seed.
        :param used_data_keys: The keys that chunking applies to; by default all.
        :raises DataError: If an option is unknown, missing or has a bad value.
        """
        with dataset_option_errors(self.name):
            return BatchSetGenerator(Planner(self, parse_options(BatchOptions, options)))

    @property
    def counts_vectors_as_one(self) -> bool:
        """Whether a key without a time axis is one frame to the limits of a batch. RETURNN counts its first axis.

        :meta private:
        """
        inner = self.nested()
        return bool(inner) and all(dataset.counts_vectors_as_one for dataset in inner)

    def length_blocks(self, first: int = 0) -> Iterator[Segments]:
        """Yield the lengths of the epoch's sequences from ``first`` on, ``block_size`` sequences at a time.

        :meta private:
        """
        while (end := self.count_up_to(first + self.block_size)) > first:
            seq_idx = np.arange(first, end)
            with self.noting_seqs_in_errors(first, end):
                lengths = self.get_lengths(seq_idx)
            block = Segments.of_whole_seqs(seq_idx, lengths)
            if block.length.max(initial=0) > SEQ_LENGTH.value:
                longest = first + block.length.max(axis=0).argmax()
                raise DataError(SEQ_LENGTH.exceeded(f"{self.describe_seq(longest)}: has"))
            yield block
            first = end

    def length_groups(self, frames: int = 20_000) -> Iterator[tuple[Array, dict[str, Array]]]:
        """Yield the epoch's ``seq_idx`` and lengths in groups of about ``frames`` frames, which fit into memory.

        :meta private:
        """
        for block in self.length_blocks():
            groups = np.cumsum(block.length.max(axis=0)) // frames
            for at in np.split(np.arange(len(block)), np.flatnonzero(np.diff(groups)) + 1):
                yield block.seq_idx[at], dict(zip(block.keys, block.length[:, at], strict=True))

    def get_lengths(self, seq_idx: Array) -> dict[str, Array]:
        """Return each key's lengths ``[n]`` for the sequences ``seq_idx``, an integer array ``[n]``."""
        order = self.get_current_seq_order()
        lengths = self.corpus_lengths(order[seq_idx])
        if self._reader.gives_lengths and self.prefetch_depth and len(seq_idx):
            following = order[seq_idx[-1] + 1 :][: len(seq_idx) + self.prefetch_depth]
            self._reader.prefetch(self, following.tolist())
        return lengths

    def get_tags(self, seq_idx: Array) -> list[str]:
        """Return the tags of the sequences ``seq_idx``, an integer array ``[n]``."""
        return self.corpus_tags(self.get_current_seq_order()[seq_idx])

    def _epoch_tags(self) -> list[str]:
        return self.get_tags(np.arange(self.num_seqs))

    # 4. Reading the data of a planned batch. `SeqReader` decodes and caches the sequences.

    def get_rows(self, seq_idx: Array, spans: Mapping[str, Spans]) -> dict[str, Array]:
        """Call :meth:`read_rows`, and map the label ids as ``adopt_labels`` has asked.

        :meta private:
        """
        rows = self.read_rows(seq_idx, spans)
        for key, label_map in self._label_maps:
            if key in rows:
                rows[key] = label_map.apply(rows[key])
        return rows

    def read_rows(self, seq_idx: Array, spans: Mapping[str, Spans]) -> dict[str, Array]:
        """Read the frames of a whole batch. The default slices the results of :meth:`read_seq`.

        :param seq_idx: Positions in the current epoch, as an integer array ``[n]``.
            ``self.get_current_seq_order()[seq_idx]`` gives their corpus indices.
        :param spans: For each key to read, a named tuple ``(start, length)`` of integer arrays ``[n]``: the range of
            frames to take from each sequence.
        :returns: For each of these keys, the frames concatenated without padding: ``[sum(length), ...]``.
        :raises DataError: If a sequence is shorter than it was when the batch was planned.
        """
        seqs, rows = self._whole_seqs(seq_idx), {}
        for key, (starts, lengths) in spans.items():
            parts = [seq[key][start : start + n] for seq, start, n in zip(seqs, starts, lengths, strict=True)]
            too_short = np.flatnonzero(lengths != [len(part) for part in parts])
            if len(too_short):
                raise DataError(
                    f'{self.describe_seq(seq_idx[too_short[0]])}, key "{key}": has fewer frames than were planned. '
                    "Within an epoch, read_seq and corpus_lengths must always give the same lengths."
                )
            # NumPy reads an empty list as floats, which must not change the dtype of the other sequences.
            rows[key] = np.concatenate([part for part in parts if len(part)] or parts)
        return rows

    def _whole_seqs(self, seq_idx: Array) -> list[Seq]:
        """Return the decoded sequences of one batch, and evict those of the previous batch from the cache."""
        indices = self.get_current_seq_order()[seq_idx].tolist()
        self._reader.cache.start_batch(indices)
        return list(self._reader.read(self, indices))

    def get_seqs(self, seq_idx: Array) -> list[Seq]:
        """Read the whole sequences ``seq_idx``, an integer array ``[n]``.

        :returns: For each sequence, a dict of arrays in the shapes of :meth:`describe`. The caller owns the arrays.
        """
        lengths = self.get_lengths(seq_idx)
        rows = self.get_rows(seq_idx, {key: Spans(np.zeros_like(n), n) for key, n in lengths.items()})
        columns = {
            key: np.split(rows[key], np.cumsum(lengths[key])[:-1]) if tensor.shape else rows[key]
            for key, tensor in self._description.items()
        }
        return [{key: np.asarray(column[at]) for key, column in columns.items()} for at in range(len(seq_idx))]

    @contextmanager
    def noting_seqs_in_errors(self, start: int, end: int) -> Iterator[None]:
        """Add a note with this range of ``seq_idx`` to any exception that does not say where it arose.

        :meta private:
        """
        try:
            yield
        except Exception as error:
            if not isinstance(error, DataError) and not hasattr(error, "__notes__"):
                error.add_note(f'while reading dataset "{self.name}", sequences {start} to {end - 1} of the epoch')
            raise

    def describe_seq(self, seq_idx: int) -> str:
        """Return the dataset's name and the sequence's tag, for the start of an error message.

        :meta private:
        """
        return f'dataset "{self.name}", sequence "{self.get_tag(seq_idx)}"'

    # Worker processes

    def use_workers(self, count: int, buffer_size: int = 0) -> None:
        """Decode in ``count`` processes, unless the dataset has its own ``num_workers``. The data stays the same.

        :meta private:
        """
        self.options = dataclasses.replace(self.options, num_workers=self.options.num_workers or count)
        self.buffer_size = max(self.buffer_size, buffer_size)

    @property
    def prefetch_depth(self) -> int:
        """How many sequences the workers decode ahead of the reader, or 0 without workers.

        :meta private:
        """
        return self.options.num_workers * self.buffer_size

    def prefetch(self, seq_idx: Array) -> None:
        """Let the workers begin to decode these sequences, which will be read soon.

        :meta private:
        """
        if self.prefetch_depth:
            self._reader.prefetch(self, self.get_current_seq_order()[seq_idx].tolist())

    def close(self) -> None:
        """Stop the worker processes now, rather than at garbage collection. Further reading starts new ones."""
        self._reader.close()
        for dataset in self.nested():
            dataset.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if iterator := self._reader.iterator():
            iterator.pause()  # its thread would start new workers
        self.close()

    # Inner datasets and ranks

    def nested(self) -> list["Dataset"]:
        """Return the datasets directly inside this one. The default is every attribute that is a dataset."""
        return [value for value in vars(self).values() if isinstance(value, Dataset)]

    def source_files(self) -> list[str]:
        """Return every file that this dataset and those inside it read, each once."""
        listed = [self.options.seq_list_filter_file, self.options.seq_order_seq_lens_file]
        inner = [path for dataset in self.nested() for path in dataset.source_files()]
        return list(dict.fromkeys(os.fspath(path) for path in (*self.own_files(), *listed, *inner) if path))

    def set_placement(self, placement: Placement) -> None:
        """Tell this dataset, and those inside it, which rank reads them. It applies from the next epoch on."""
        self.placement = placement
        self._reader.reset()
        for dataset in self.nested():
            dataset.set_placement(placement)

    @property
    def shards_itself(self) -> bool:
        """Whether the dataset already gives each rank its own shard, so that its batches must not be sliced."""
        return any(dataset.shards_itself for dataset in self.nested())

    def finish_old_pass(self, epoch: int, num_ranks: int) -> None:
        """Shard files as tfengine 0.1.0 did on ``num_ranks`` ranks, until the full epoch around ``epoch`` ends.

        :meta private:
        """
        self.old_pass = epoch, num_ranks
        for dataset in self.nested():
            dataset.finish_old_pass(epoch, num_ranks)

    # Labels and missing keys

    def label_names(self, key: str) -> list[str]:
        """Return the names of the key's label ids or feature columns, or an empty list if it has no real names.

        :meta private:
        """
        names, tensor = self.labels.get(key, []), self._description.get(key)
        fits = tensor is not None and (tensor.sparse or tensor.dim == len(names))
        return list(names) if fits and are_named(names) else []

    def adopt_labels(self, key: str, wanted: Sequence[str], owner: str) -> None:
        """From now on, give the key's labels the ids that they have in ``wanted``. ``owner`` names that list's source.

        :meta private:
        """
        names = self.label_names(key)
        if not names or not are_named(wanted):
            return
        place = f'dataset "{self.name}", key "{key}"'
        label_map = LabelMap.between(names, wanted, place, owner)
        if label_map:
            if vocabulary := self.vocabularies.get(key):
                check_vocabulary(place, vocabulary, wanted, owner)
            self._label_maps = (*self._label_maps, (key, label_map))
        if label_map or len(wanted) > len(names):
            self.labels = {**self.labels, key: list(wanted)}

    def incomplete_keys(self) -> dict[str, str]:
        """Return the keys that some sequences lack, each with the name of an inner dataset that lacks it.

        :meta private:
        """
        inner = [dataset.incomplete_keys() for dataset in self.nested()]
        return {key: part for keys in inner for key, part in keys.items() if key in self._description}

    def absent_keys(self) -> set[str]:
        """Return the targets that are described, but that no sequence has.

        :meta private:
        """
        return set()

    # One sequence or key at a time, under RETURNN's names

    def get_tag(self, seq_idx: int) -> str:
        """Return the tag of one sequence of the current epoch."""
        return self.get_tags(np.array([seq_idx]))[0]

    def get_seq_length(self, seq_idx: int) -> dict[str, int]:
        """Return each key's number of frames in one sequence of the current epoch."""
        lengths = self.get_lengths(np.array([seq_idx]))
        return {key: int(length[0]) for key, length in lengths.items()}

    def get_data(self, seq_idx: int, key: str) -> Array:
        """Read one key of one sequence of the current epoch: ``[time, ...]``, or a scalar.

        :raises DataError: If the dataset has no such key.
        """
        return self.get_seqs(np.array([seq_idx]))[0][self.tensor(key).name]

    def get_corpus_seq_idx(self, seq_idx: int) -> int:
        """Return the corpus index of one sequence of the current epoch."""
        return int(self.get_current_seq_order()[seq_idx])

    def is_less_than_num_seqs(self, seq_idx: int) -> bool:
        """Return whether the current epoch has a sequence at ``seq_idx``."""
        return seq_idx < self.count_up_to(seq_idx + 1)

    def load_seqs(self, start: int, end: int) -> None:  # noqa: B027
        """Do nothing, since any sequence can be read at any time. Code written for RETURNN calls this."""

    def finish_epoch(self, *, free_resources: bool = False) -> None:
        """Call :meth:`close` if ``free_resources`` is set. An epoch needs no other clean-up."""
        if free_resources:
            self.close()

    def tensor(self, key: str) -> Tensor:
        """Return the axes and dtype of one key.

        :raises DataError: If the dataset has no such key.
        """
        if key not in self._description:
            raise DataError(f'dataset "{self.name}": has no key "{key}". {suggest(key, self._description)}')
        return self._description[key].with_name(key)

    def get_data_keys(self) -> list[str]:
        """Return all keys of the dataset."""
        return list(self._description)

    def get_target_list(self) -> list[str]:
        """Return the keys that are targets: by default, all but ``data``."""
        return [key for key in self._description if key != "data"]

    def get_data_dim(self, key: str) -> int:
        """Return the key's number of features or labels, or 1 if that is unknown.

        Labels are never counted, since one file or list may lack some. If their number is not declared, this warns.
        """
        tensor = self.tensor(key)
        if tensor.sparse and not tensor.dim:
            logger.warning(
                f'dataset "{self.name}": does not declare how many labels "{key}" has, so get_data_dim gives 1. Use '
                'your own number, or give its "dim" in the option "keys" of a SequenceDataset, also for write_hdf.'
            )
        return tensor.dim or 1

    def get_data_shape(self, key: str) -> list[int | None]:
        """Return the shape of one frame of the key."""
        tensor = self.tensor(key)
        return list(tensor.shape[1:] if tensor.dynamic_dims else tensor.shape)

    def get_data_dtype(self, key: str) -> str:
        """Return the name of the key's dtype, such as ``"float32"``."""
        return self.tensor(key).dtype

    def is_data_sparse(self, key: str) -> bool:
        """Return whether the key holds label ids rather than features."""
        return self.tensor(key).sparse


def _constructor_options(cls: type) -> list[str]:
    """Return the named arguments of the constructors of `cls` and its bases."""
    names = []
    for base in cls.__mro__[:-1]:
        if "__init__" in vars(base):
            arguments = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names += [item.name for item in arguments if item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY)]
    return names
