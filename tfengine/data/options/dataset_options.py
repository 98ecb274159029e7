"""The options that every dataset has."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

from tfengine.data.options.chunking import Chunking, parse_chunking
from tfengine.data.options.ordering import parse_ordering
from tfengine.errors import DataError, OptionError
from tfengine.options import check_option, check_range


@contextmanager
def dataset_option_errors(name: str) -> Iterator[None]:
    """Turn an `OptionError` into a `DataError` that names the dataset."""
    try:
        yield
    except OptionError as error:
        raise DataError(f'dataset "{name}", {error}') from None


def check_at_least(minimum: int, option: str, value: Any, kind: type = int) -> Any:
    """Return the value of a numeric option, after validating its type and its minimum."""
    number = check_option(option, value, kind)
    if number < minimum:
        raise OptionError(option, f"must be at least {minimum}, found {value}.")
    return number


@dataclass(frozen=True, kw_only=True)
class DatasetOptions:
    """The options that every dataset accepts: its order, its chunking and its workers. The manual explains each."""

    name: str | None = None
    seq_ordering: str | Callable[..., str] = "default"
    fixed_random_seed: int | None = None
    random_seed_offset: int | None = None
    partition_epoch: int | None = None
    repeat_epoch: int | None = None
    seq_list_filter_file: str | None = None
    unique_seq_tags: bool = False
    seq_order_seq_lens_file: str | None = None
    estimated_num_seqs: int | None = None
    chunking: int | str | Mapping[str, int] | Sequence[int | Mapping[str, int] | None] | None = None
    min_chunk_size: int | Mapping[str, int] | None = None
    chunking_variance: float = 0.0
    context_window: int | Mapping[str, int] | Sequence[Mapping[str, int]] | None = None
    num_workers: int = 0
    window: int = 1
    shuffle_frames_of_nseqs: int = 0
    _num_shards: int = 1
    _shard_index: int = 0

    def __post_init__(self) -> None:
        check_range(self, "fixed_random_seed", "random_seed_offset", least=0, below=2**32)
        check_range(self, "partition_epoch", "repeat_epoch", "estimated_num_seqs", "num_workers", least=0)
        check_range(self, "chunking_variance", least=0)
        check_range(self, "_num_shards", least=1)
        check_range(self, "_shard_index", least=0, below=self._num_shards)
        if (self.partition_epoch or 1) > 1 and (self.repeat_epoch or 1) > 1:
            raise OptionError("repeat_epoch", "cannot be combined with partition_epoch. Remove one of them.")
        if self.window != 1:
            raise OptionError("window", 'only 1 is supported. Put a "window" layer into the network instead.')
        if self.shuffle_frames_of_nseqs:
            raise OptionError("shuffle_frames_of_nseqs", "only 0 is supported. Remove it.")
        if isinstance(self.seq_ordering, str):
            parse_ordering(self.seq_ordering)
        self.chunks()  # these two raise for a bad value
        self.context()

    def chunks(self) -> Chunking | None:
        """Return the parsed chunking options, or None without chunking."""
        return parse_chunking(self.chunking, self.min_chunk_size or 0, self.chunking_variance)

    def context(self) -> dict[str, tuple[int, int]]:
        """Return, for each key, the number of frames to add before and after every sequence or chunk."""
        window = self.context_window or {}
        if isinstance(window, Sequence):
            if len(window) != 2 or any(frames < 0 for side in window for frames in side.values()):
                raise OptionError("context_window", "a list must hold two dicts of frame counts, left and right.")
            left, right = window
            return {key: (left.get(key, 0), right.get(key, 0)) for key in {**left, **right}}
        sizes = window if isinstance(window, Mapping) else {"data": window}
        return {key: ((size - 1) // 2, size // 2) for key, size in sizes.items() if size > 1}

    def for_whole_corpus(self, *, keeps_order: bool) -> Self:
        """Return a copy without partitions and repetition and, unless `keeps_order`, without ordering and shards."""
        once = replace(self, partition_epoch=1, repeat_epoch=1)
        return once if keeps_order else replace(once, seq_ordering="default", _num_shards=1, _shard_index=0)

    def seed(self, epoch: int, epochs_per_seed: int = 1) -> int:
        """Return the seed of an epoch. The sub-epochs of one full epoch share it, so that they never overlap."""
        if self.fixed_random_seed is not None:
            return self.fixed_random_seed
        period = (self.partition_epoch or 1) * epochs_per_seed
        return (epoch - 1) // period + 1 + (self.random_seed_offset or 0)

    def first_sub_epoch(self, epoch: int) -> int:
        """Return the first sub-epoch of the full epoch that `epoch` belongs to under `partition_epoch`."""
        return epoch - (epoch - 1) % (self.partition_epoch or 1)

    def epoch_slice(self, epoch: int, num_seqs: int) -> slice:
        """Return the slice of a full epoch's order for this sub-epoch and shard. Earlier slices take the remainder."""
        parts = self.partition_epoch or 1
        number = (epoch - 1) % parts * self._num_shards + self._shard_index
        size, remainder = divmod(num_seqs, parts * self._num_shards)
        return slice(number * size + min(number, remainder), (number + 1) * size + min(number + 1, remainder))
