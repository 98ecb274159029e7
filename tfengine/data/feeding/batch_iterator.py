"""`batches`: an epoch of padded batches in one call."""

import copy
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self

from tfengine.data.base.dataset import Dataset
from tfengine.data.batching.batch_set import BatchSetGenerator
from tfengine.data.factory import init_dataset
from tfengine.data.feeding.buckets import Buckets
from tfengine.data.feeding.provider import FeedDictDataProvider
from tfengine.data.feeding.ranks import equal_plan, set_rank, torch_rank
from tfengine.data.options.batch_options import BatchOptions
from tfengine.data.options.dataset_options import check_at_least
from tfengine.errors import DataError, OptionError
from tfengine.options import check_option, option_types

_DEFAULT_MAX_SEQS = 32


class Batches(Iterator[dict[str, Any]]):
    """An iterator over the batches of one epoch, which :func:`~tfengine.data.batches` returns.

    Its thread starts with the first batch. It ends after the last one, on :meth:`close`, or with a ``with`` block.

    ``len()`` is the number of batches that it yields in all, from the epoch's start or from a loaded state. For a
    stream, whose end is not known, it raises a ``TypeError``.
    """

    def __init__(self, provider: FeedDictDataProvider, padding: Buckets | None, owned: Dataset | None) -> None:
        self._provider, self._padding = provider, padding
        self._release = weakref.finalize(self, _release, provider, owned)
        self._length: int | None = None
        self._num_taken = 0

    def __next__(self) -> dict[str, Any]:
        if self.closed:
            raise StopIteration
        try:
            self._provider.start_threads()
            batch = next(iter(self._provider))
        except BaseException as error:
            if isinstance(error, StopIteration):
                self._length = self._num_taken
            self.close()
            raise
        self._num_taken += 1
        return self._padding.pad(batch) if self._padding else batch

    def __len__(self) -> int:
        if self._length is None:
            place = f'dataset "{self._provider.dataset.name}"'
            if self.closed:  # the dataset may be in another epoch by now
                raise TypeError(f"{place}: its batches were closed before they were counted. Call len() earlier.")
            if self._provider.batches.is_open_ended:
                raise TypeError(
                    f"{place}: is a stream, so its batches have no len() before their end. If its map_seq_stream keeps "
                    "the number of sequences, set map_seq_stream_preserves_num_seqs."
                )
            self._length = self._provider.count_batches()
        return self._length

    def __bool__(self) -> bool:
        """Return True, as any iterator does, without counting the batches."""
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the iteration early. This stops the thread, and the workers of a dataset that ``batches`` has made."""
        self._release()

    def pause(self) -> None:
        """Stop the thread until the next batch is asked for.

        :meta private:
        """
        self._provider.stop_threads()

    @property
    def closed(self) -> bool:
        """Whether the iteration has ended or was closed."""
        return not self._release.alive

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch that was taken, as a dict of plain values."""
        return self._provider.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool = True) -> None:
        """Resume from a result of :meth:`state_dict`. The arguments are those of the provider's method."""
        if self.closed:
            raise DataError("this epoch is over. Call batches() again, and load the state into its result.")
        self._length, self._num_taken = None, 0
        self._provider.load_state_dict(state, strict=strict)


def batches(
    dataset: Any,
    *,
    epoch: int = 1,
    rank: int | None = None,
    num_ranks: int | None = None,
    equal_ranks: bool | Literal["split"] | None = None,
    data_keys: Sequence[str] | None = None,
    enforce_min_len1: bool = False,
    buckets: Sequence[int] | Mapping[str, Sequence[int]] | None = None,
    num_workers: int = 0,
    capacity: int = 10,
    reader: int = 0,
    num_readers: int = 1,
    **options: Any,
) -> Batches:
    """Iterate over one epoch of a dataset in padded batches, which a thread builds ahead.

    Each batch is a dict of NumPy arrays, as described for :class:`FeedDictDataProvider`.

    :param dataset: Anything that :func:`init_dataset` takes. A finished dataset keeps its index and its workers from
        call to call. If an earlier call is still reading it, this call reads a copy.
    :param epoch: The epoch, counted from 1. It seeds the order and the augmentation.
    :param rank: This process's rank. The default is that of the dataset's placement.
    :param num_ranks: The number of ranks. They take turns at the batches, unless the dataset gives each its own files.
    :param equal_ranks: Give all ranks the same number of batches. True drops the surplus, and ``"split"`` splits
        batches instead. The default is ``"split"`` under ``torch.distributed``, and False otherwise.
    :param data_keys: The keys to read; by default all.
    :param enforce_min_len1: Pad time axes to at least 1. The lengths stay true.
    :param buckets: Lengths to pad time axes to, as a list or a dict of lists by key. Longer batches get a multiple of
        the largest. Rows are padded to ``max_seqs`` or, with a ``batch_size``, to a power of two. The extra key
        ``row_mask`` (``[batch]``) is False for added rows.
    :param num_workers: The number of processes that decode sequences. It never changes the data.
    :param capacity: The maximum number of batches that wait in the queue.
    :param reader: This process's number among ``num_readers``, from 0.
    :param num_readers: The number of processes, such as a loader's workers, that take turns at one rank's batches.
    :param options: Options of :meth:`Dataset.generate_batches` and of the dataset. ``recurrent_net`` defaults to True.
        Without ``batch_size`` and ``max_seqs``, a batch has 32 rows.
    :returns: An iterator that also has ``len()``, ``state_dict()``, ``load_state_dict(state)`` and ``close()``, and
        works in ``with``.
    :raises UserError: If an argument or the data is bad.
    """
    check_at_least(1, "epoch", epoch)
    check_at_least(0, "num_workers", num_workers)
    if check_at_least(0, "reader", reader) >= check_at_least(1, "num_readers", num_readers):
        raise OptionError("reader", f"must be below num_readers, which is {num_readers}, found {reader}.")
    if check_option("equal_ranks", equal_ranks, bool | Literal["split"] | None) is None and torch_rank():
        equal_ranks = "split"
    planning, dataset_options = split_options(options)
    planning = {"recurrent_net": True, "batch_size": None, **planning}
    if not planning["batch_size"]:
        planning.setdefault("max_seqs", _DEFAULT_MAX_SEQS)
    source = init_dataset(_copy_if_in_use(dataset), dataset_options)
    set_rank(source, rank, num_ranks)
    placement = source.placement
    source.use_workers(num_workers)
    keys = check_option("data_keys", data_keys or source.get_data_keys(), Sequence[str])
    if not source.get_data_keys():  # an empty list describes nothing
        keys, buckets = (), None
    tensors = {key: source.tensor(key) for key in keys}

    def make_plan() -> BatchSetGenerator:
        source.init_seq_order(epoch)
        return source.generate_batches(**{"used_data_keys": list(tensors), **planning})

    if equal_ranks and placement.num_ranks > 1:
        plan, takes_turns = equal_plan(source, make_plan, splits=equal_ranks == "split")
    else:
        plan, takes_turns = make_plan(), not source.shards_itself
    rank, num_ranks = (placement.rank, placement.num_ranks) if takes_turns else (0, 1)
    provider = FeedDictDataProvider(
        dataset=source,
        batches=plan,
        extern_data=source._description,
        data_keys=tensors,
        capacity=capacity,
        enforce_min_len1=enforce_min_len1,
        batch_slice=slice(rank + reader * num_ranks, None, num_ranks * num_readers),
    )
    padding = None
    if buckets is not None:
        limits, timed = BatchOptions(**planning), [key for key, tensor in tensors.items() if tensor.dynamic_dims]
        rows_vary = bool(limits.batch_size) or not limits.recurrent_net
        padding = Buckets(buckets, timed, max_rows=limits.max_rows, rows_vary=rows_vary)
    iterator = Batches(provider, padding, owned=None if source is dataset else source)
    source._reader.iterator = weakref.ref(iterator)
    return iterator


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Separate the options of `generate_batches` from all others, and return both dicts."""
    planning = {name: value for name, value in options.items() if name in option_types(BatchOptions)}
    return planning, {name: value for name, value in options.items() if name not in planning}


def _copy_if_in_use(dataset: Any) -> Any:
    """Return the dataset, or a copy if an earlier call still reads it: a dataset is in one epoch at a time."""
    reading = dataset._reader.iterator() if isinstance(dataset, Dataset) else None
    if reading is None or reading.closed:
        return dataset
    try:
        return copy.deepcopy(dataset)
    except (TypeError, RuntimeError) as error:
        raise DataError(
            f'dataset "{dataset.name}": an earlier call of batches() is still reading it, and it cannot be copied '
            f"({error}). Call close() on that iterator, or make a second dataset."
        ) from None


def _release(provider: FeedDictDataProvider, owned: Dataset | None) -> None:
    provider.stop_threads()
    if owned is not None:
        owned.close()
