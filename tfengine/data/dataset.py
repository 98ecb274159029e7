"""Dataset: a corpus, and its order in the current epoch."""

import abc
import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tfengine.data.batch import Pieces
from tfengine.data.batch_options import BatchOptions
from tfengine.data.batch_set import BatchSetGenerator
from tfengine.data.checks import checked_seq
from tfengine.data.dataset_options import DatasetOptions
from tfengine.data.ordering import parse_ordering, random_for_tag
from tfengine.data.placement import ALONE, Placement
from tfengine.data.planning import Planner
from tfengine.data.ragged import Array, Seq, Spans
from tfengine.data.reading import SeqReader
from tfengine.data.tag_files import read_lengths, read_tag_list
from tfengine.errors import DataError, OptionError, suggest
from tfengine.limits import SEQ_LENGTH
from tfengine.options import parse_options
from tfengine.tensor import Tensor, TensorDict

logger = logging.getLogger("tfengine.data")


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn an `OptionError` into a `DataError` that names the dataset."""
    try:
        yield
    except OptionError as error:
        raise DataError(f'dataset "{name}", {error}') from None


def _constructor_options(cls: type) -> list[str]:
    """The named arguments of the constructors of `cls` and its bases."""
    constructors = [vars(base)["__init__"] for base in cls.__mro__[:-1] if "__init__" in vars(base)]
    arguments = [item for init in constructors for item in list(inspect.signature(init).parameters.values())[1:]]
    return [item.name for item in arguments if item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY)]


class Dataset(abc.ABC):
    """A subclass defines `describe`, `get_total_num_seqs` and `read_seq`, and may override more for speed.

    An `index` is a position in the corpus. A `seq_idx` is a position in the current epoch's order.
    """

    block_size: int = 32
    """How many sequences are planned at a time. Raise it where `corpus_lengths` is cheap."""

    options: DatasetOptions = DatasetOptions()
    buffer_size: int = 16
    """How many sequences each worker decodes ahead."""

    handed_on: Sequence[str] = ()
    """The options that the constructor has passed to other datasets, so that a later change would have no effect."""

    placement: Placement = ALONE
    epoch: int | None = None
    _order: Array | None = None

    def __init__(self, **options: Any) -> None:
        with blaming(options.get("name") or type(self).__name__):
            self.options = parse_options(DatasetOptions, options, also_known=_constructor_options(type(self)))

    # The corpus

    @abc.abstractmethod
    def describe(self) -> TensorDict:
        """The axes and type of each key, fit to serve as `extern_data`."""

    @abc.abstractmethod
    def get_total_num_seqs(self) -> int:
        """The size of the corpus."""

    @abc.abstractmethod
    def read_seq(self, index: int) -> Mapping[str, Any]:
        """An array for each key, with frames on axis 0. Within an epoch, every call must give the same lengths."""

    def corpus_tags(self, indices: Array) -> list[str]:
        return [f"seq-{index}" for index in indices.tolist()]

    def corpus_lengths(self, indices: Array) -> dict[str, Array]:
        """For each key, the frames of these sequences. This default has to read them."""
        self._reader.gives_lengths = True
        lengths = [{key: len(rows) for key, rows in seq.items()} for seq in self._reader.read(self, indices.tolist())]
        return {key: np.array([seq[key] for seq in lengths], np.int64) for key in self._description}

    @functools.cached_property
    def labels(self) -> dict[str, list[str]]:
        """The names of the labels, for the keys that have them. A subclass may assign it."""
        return {}

    @functools.cached_property
    def name(self) -> str:
        return self.options.name or type(self).__name__

    def get_all_tags(self) -> list[str]:
        return self.corpus_tags(np.arange(self.get_total_num_seqs()))

    @functools.cached_property
    def _description(self) -> TensorDict:
        return TensorDict(self.describe())

    def _checked_seq(self, index: int) -> Seq:
        def place() -> str:
            return f'dataset "{self.name}", sequence "{self.corpus_tags(np.array([index]))[0]}"'

        def complain(found: str) -> DataError:
            return DataError(f"{place()}: has {found}. Correct the sequence, or the description of the dataset.")

        try:
            return self._arrays_of(self.read_seq(index), complain)
        except Exception as error:
            if place() not in str(error):
                error.add_note(f"while reading {place()}")
            raise

    def _arrays_of(self, seq: Mapping[str, Any], complain: Callable[[str], DataError]) -> Seq:
        return checked_seq(seq, self._description, complain)

    # Workers

    @functools.cached_property
    def _reader(self) -> SeqReader:
        return SeqReader()

    @property
    def seqs_ahead(self) -> int:
        """How far workers decode ahead of the reader. 0 if there are none."""
        return self.options.num_workers * self.buffer_size

    def use_workers(self, count: int, buffer_size: int = 0) -> None:
        """Decode in `count` processes, unless the dataset has a number of its own. This never changes the data."""
        self.options = dataclasses.replace(self.options, num_workers=self.options.num_workers or count)
        self.buffer_size = max(self.buffer_size, buffer_size)

    def announce(self, seq_idx: Array) -> None:
        """These sequences will be read soon, so workers may begin with them."""
        if self.seqs_ahead:
            self._reader.announce(self, self.get_current_seq_order()[seq_idx].tolist())

    def close(self) -> None:
        """End the workers now rather than when the dataset is collected. Reading on starts new ones."""
        self._reader.close()
        for dataset in self.nested():
            dataset.close()

    # Among several ranks

    def nested(self) -> list["Dataset"]:
        """The datasets inside this one. By default, the attributes that are datasets."""
        return [value for value in vars(self).values() if isinstance(value, Dataset)]

    def set_placement(self, placement: Placement) -> None:
        self.placement = placement
        self._reader.start_over()
        for dataset in self.nested():
            dataset.set_placement(placement)

    @property
    def shards_itself(self) -> bool:
        """Whether each rank gets a part of its own already, so that its batches must not be sliced again."""
        return any(dataset.shards_itself for dataset in self.nested())

    # The order of an epoch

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
            order = np.array([self._index_of_tag[tag] for tag in seq_list], np.int64)
        else:
            with blaming(self.name):
                order = self._arrange(epoch or 1)
        self._order = order
        self._reader.start_over(keep_seqs=True)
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
        if options.seq_list_filter_file:
            order = order[self._passes_filter[order]]
            if not len(order) and not self.placement.may_be_empty:
                raise DataError(
                    f'dataset "{self.name}": {options.seq_list_filter_file} lists no sequence of epoch {epoch}. '
                    f'It needs one tag on each line, such as "{self.corpus_tags(np.array([0]))[0]}".'
                )
        return order

    def _why_empty(self) -> str:
        return "has no sequences. Check its files and options."

    @property
    def order_options(self) -> DatasetOptions:
        return self.options.as_stored() if self.placement.whole else self.options

    def _full_order(self, epoch: int, total: int) -> Array:
        method = self.order_options.seq_ordering
        ordering = parse_ordering(method if isinstance(method, str) else method(epoch=epoch))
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
        path = str(self.options.seq_list_filter_file)
        listed, tags = dict.fromkeys(read_tag_list(path)), [tag.strip() for tag in self.get_all_tags()]
        known = set(tags)
        if unknown := [tag for tag in listed if tag not in known]:
            logger.info(
                'dataset "%s": lacks %d of the tags in %s, such as "%s".', self.name, len(unknown), path, unknown[0]
            )
        return np.array([tag in listed for tag in tags])

    @functools.cached_property
    def _index_of_tag(self) -> dict[str, int]:
        return {tag: index for index, tag in enumerate(self.get_all_tags())}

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

    # Batches. The planner and the provider reach an epoch's data through these methods alone.

    def generate_batches(self, **options: Any) -> BatchSetGenerator:
        """Plan the current epoch. The options are the fields of `BatchOptions`."""
        with blaming(self.name):
            return BatchSetGenerator(Planner(self, parse_options(BatchOptions, options)))

    def length_blocks(self, first: int = 0) -> Iterator[Pieces]:
        """The epoch's whole sequences from `first` on, in order, some at a time."""
        while (end := self.count_up_to(first + self.block_size)) > first:
            seq_idx = np.arange(first, end)
            with self.reading(first, end):
                lengths = self.get_lengths(seq_idx)
            pieces = Pieces.whole(seq_idx, lengths)
            if pieces.length.max(initial=0) > SEQ_LENGTH.value:
                raise DataError(SEQ_LENGTH.exceeded(f"{self.place(first + pieces.length.max(0).argmax())}: has"))
            yield pieces
            first = end

    def stretches(self, frames: int = 20_000) -> Iterator[tuple[Array, dict[str, Array]]]:
        """The epoch's `seq_idx` and lengths, few enough at a time to read into memory."""
        for block in self.length_blocks():
            groups = np.cumsum(block.length.max(axis=0)) // frames
            for at in np.split(np.arange(len(block)), np.flatnonzero(np.diff(groups)) + 1):
                yield block.seq_idx[at], dict(zip(block.keys, block.length[:, at], strict=True))

    def get_lengths(self, seq_idx: Array) -> dict[str, Array]:
        order = self.get_current_seq_order()
        lengths = self.corpus_lengths(order[seq_idx])
        if self._reader.gives_lengths and self.seqs_ahead and len(seq_idx):
            following = order[seq_idx[-1] + 1 :][: len(seq_idx) + self.seqs_ahead]
            self._reader.announce(self, following.tolist())
        return lengths

    def get_tags(self, seq_idx: Array) -> list[str]:
        return self.corpus_tags(self.get_current_seq_order()[seq_idx])

    def epoch_tags(self) -> list[str]:
        return self.get_tags(np.arange(self.num_seqs))

    def read_rows(self, seq_idx: Array, spans: Mapping[str, Spans]) -> dict[str, Array]:
        """For each key, one span of frames from each of these sequences, end to end."""
        seqs, rows = self._whole_seqs(seq_idx), {}
        for key, (starts, lengths) in spans.items():
            parts = [seq[key][start : start + n] for seq, start, n in zip(seqs, starts, lengths, strict=True)]
            if len(short := np.flatnonzero(lengths != [len(part) for part in parts])):
                raise DataError(
                    f'{self.place(seq_idx[short[0]])}, key "{key}": has fewer frames than were planned. '
                    "Within an epoch, read_seq and corpus_lengths must always give the same lengths."
                )
            # An empty list counts as floats, which must not change the type of the rest.
            rows[key] = np.concatenate([part for part in parts if len(part)] or parts)
        return rows

    def _whole_seqs(self, seq_idx: Array) -> list[Seq]:
        indices = self.get_current_seq_order()[seq_idx].tolist()
        self._reader.held.move_on_to(indices)
        return list(self._reader.read(self, indices))

    def get_seqs(self, seq_idx: Array) -> list[Seq]:
        """Whole sequences in the described shapes. The caller owns the arrays."""
        lengths = self.get_lengths(seq_idx)
        rows = self.read_rows(seq_idx, {key: Spans(np.zeros_like(n), n) for key, n in lengths.items()})
        columns = {
            key: np.split(rows[key], np.cumsum(lengths[key])[:-1]) if tensor.shape else rows[key]
            for key, tensor in self._description.items()
        }
        return [{key: np.asarray(column[at]) for key, column in columns.items()} for at in range(len(seq_idx))]

    @contextmanager
    def reading(self, start: int, end: int) -> Iterator[None]:
        """Note these sequences on an exception that does not say where it arose."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, DataError) and not hasattr(error, "__notes__"):
                error.add_note(f'while reading dataset "{self.name}", sequences {start} to {end - 1} of the epoch')
            raise

    def place(self, seq_idx: int) -> str:
        """The words that point to a sequence in a message."""
        return f'dataset "{self.name}", sequence "{self.get_tag(seq_idx)}"'

    # One sequence or key at a time, under RETURNN's names

    def is_less_than_num_seqs(self, seq_idx: int) -> bool:
        return seq_idx < self.count_up_to(seq_idx + 1)

    def load_seqs(self, start: int, end: int) -> None:  # noqa: B027
        """Nothing needs loading: any sequence can be read at any time."""

    def finish_epoch(self, *, free_resources: bool = False) -> None:
        if free_resources:
            self.close()

    def get_corpus_seq_idx(self, seq_idx: int) -> int:
        return int(self.get_current_seq_order()[seq_idx])

    def get_tag(self, seq_idx: int) -> str:
        return self.get_tags(np.array([seq_idx]))[0]

    def get_seq_length(self, seq_idx: int) -> dict[str, int]:
        lengths = self.get_lengths(np.array([seq_idx]))
        return {key: int(length[0]) for key, length in lengths.items()}

    def get_data(self, seq_idx: int, key: str) -> Array:
        return self.get_seqs(np.array([seq_idx]))[0][self.tensor(key).name]

    def tensor(self, key: str) -> Tensor:
        """The description of one key."""
        if key not in self._description:
            raise DataError(f'dataset "{self.name}": has no key "{key}". {suggest(key, self._description)}')
        return self._description[key].with_name(key)

    def get_data_keys(self) -> list[str]:
        return list(self._description)

    def get_target_list(self) -> list[str]:
        return [key for key in self._description if key != "data"]

    def get_data_dim(self, key: str) -> int:
        return self.tensor(key).dim or 1

    def get_data_shape(self, key: str) -> list[int | None]:
        """The shape of one frame."""
        tensor = self.tensor(key)
        return list(tensor.shape[1:] if tensor.dynamic_dims else tensor.shape)

    def get_data_dtype(self, key: str) -> str:
        return self.tensor(key).dtype

    def is_data_sparse(self, key: str) -> bool:
        return self.tensor(key).sparse
