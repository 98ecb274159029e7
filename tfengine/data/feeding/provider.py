"""FeedDictDataProvider: a thread that keeps a bounded queue of batches filled."""

import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.batching.batch import Batch
from tfengine.data.batching.batch_set import BatchSetGenerator, Position
from tfengine.data.feeding.filling import META_KEYS, declared_tensor, fill_batch
from tfengine.errors import OptionError
from tfengine.tensor import Tensor, TensorDict, batch_dim

_STOP_SECONDS = 2.0


class FeedDictDataProvider:
    """Fills a dataset's planned batches with data, and yields them.

    Inside ``with``, a thread builds batches ahead. Without it, each batch is built when it is asked for.

    A batch is a dict that the consumer owns. For each key it has a zero-padded NumPy array ``[batch, time, ...]`` in
    the dtype of ``extern_data``, and ``<key>_seq_lens`` as int32 ``[batch]``. A key without a dynamic axis is ``[batch,
    ...]`` and has no lengths. The lists ``seq_tag`` and ``seq_idx`` give each row's tag and position in the epoch.

    Data that disagrees with ``extern_data``, a label out of range and a feature that is not finite each raise a
    ``DataError`` when their batch is built.

    :param dataset: The dataset, after :meth:`Dataset.init_seq_order`.
    :param batches: The plan from :meth:`Dataset.generate_batches`.
    :param extern_data: The axes and dtype of each key. Only :meth:`get_feed_dict` needs placeholders in it.
    :param data_keys: The keys to read; by default all of ``extern_data``.
    :param capacity: The maximum number of batches that wait in the queue.
    :param enforce_min_len1: Pad dynamic axes to at least 1. The lengths stay true.
    :param batch_slice: The batches to keep, such as ``slice(rank, None, num_ranks)``. The others are not filled.
    :raises OptionError: If ``capacity`` is below 1, or ``batch_slice`` does not count forward.
    """

    def __init__(
        self,
        *,
        dataset: Dataset,
        batches: BatchSetGenerator,
        extern_data: TensorDict,
        data_keys: Iterable[str] | None = None,
        capacity: int = 10,
        enforce_min_len1: bool = False,
        batch_slice: slice | None = None,
    ) -> None:
        if capacity < 1:
            raise OptionError("capacity", f"must be at least 1, found {capacity}.")
        kept = batch_slice or slice(None)
        if min(kept.start or 0, kept.stop or 0) < 0 or (kept.step is not None and kept.step < 1):
            raise OptionError("batch_slice", f"must count forward from the first batch, found {kept}.")
        self.dataset = dataset
        self.batches = batches
        self.extern_data = extern_data
        self.data_keys = sorted(extern_data if data_keys is None else data_keys)
        self.capacity = capacity
        self.enforce_min_len1 = enforce_min_len1
        self.batch_slice = batch_slice
        self._thread: threading.Thread | None = None
        self._taken_frac = 0.0
        self._taken: Position | None = None
        self._taken_plan: Batch | None = None
        # `_condition` guards the rest. Each batch is queued with its plan, and the position and progress after it.
        self._condition = threading.Condition()
        self._queue: deque[tuple[dict[str, Any], Batch, Position, float]] = deque()
        self._stopped = False
        self._exhausted = False
        self._failure: BaseException | None = None

    def __enter__(self) -> Self:
        self.start_threads()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_threads()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        while self.have_more_data():
            yield self._take()

    # The producer: from the plan to the queue

    def start_threads(self) -> None:
        """Start the thread that builds batches ahead. After a stop, it resumes with the first batch not taken."""
        if self._thread and not self._stopped:
            return
        if self._thread:
            self._thread.join()
        self._stopped = False
        self._thread = threading.Thread(target=self._produce, name=f"batches of {self.dataset.name}", daemon=True)
        self._thread.start()

    def _produce(self) -> None:
        """Run the thread: keep the queue full until the epoch ends, the provider stops, or a read fails."""
        try:
            first = self.batches.position()
            with self._condition:
                self._taken = self._taken or first
                self._condition.notify_all()
            while self.batches.has_more():
                with self._condition:
                    self._condition.wait_for(lambda: self._stopped or len(self._queue) < self.capacity)
                    if self._stopped:
                        return
                self._enqueue_current_batch()
            with self._condition:
                self._exhausted = True
                self._condition.notify_all()
        except BaseException as error:  # SystemExit too: the consumer must never wait for a dead thread
            with self._condition:
                self._failure = error
                self._condition.notify_all()

    def _enqueue_current_batch(self) -> None:
        """Fill the batch at the cursor, queue it unless it belongs to another rank, and advance the plan."""
        batch = self.get_next_batch(consider_batch_slice=True)
        (planned,) = self.batches.peek_next_n(1)
        self.batches.advance(1)
        if batch is not None:
            after, done = self.batches.position(), self.batches.completed_frac()
            with self._condition:
                self._queue.append((batch, planned, after, done))
                self._exhausted = not self.batches.has_more()
                self._condition.notify_all()

    def get_next_batch(self, *, consider_batch_slice: bool = False) -> dict[str, Any] | None:
        """Build the batch at the plan's cursor in the caller's thread. Call ``batches.advance(1)`` afterwards.

        :param consider_batch_slice: Return None for a batch that ``batch_slice`` leaves out.
        :raises IndexError: If no batch is left.
        """
        if not self.batches.has_more():
            raise IndexError("no batch is left. Ask batches.has_more() first.")
        if consider_batch_slice and not self._owns_current_batch():
            return None
        if self.dataset.prefetch_depth:
            self._prefetch_upcoming(self.batch_slice if consider_batch_slice else None)
        tensors = {key: tensor for key, tensor in self._tensors().items() if key not in META_KEYS}
        min_width = 1 if self.enforce_min_len1 else 0
        return fill_batch(self.batches.peek_next_n(1)[0], self.dataset, tensors, min_width=min_width)

    # The consumer: from the queue to the training loop

    def have_more_data(self) -> bool:
        """Wait until a batch is ready or the epoch is over, and return whether there is a batch.

        If the thread has failed, this raises its exception, even while batches are still in the queue.
        """
        if self._thread is None:
            return not self._stopped and (bool(self._queue) or self._skip_to_own_batch())
        with self._condition:
            self._condition.wait_for(lambda: self._queue or self._exhausted or self._stopped or self._failure)
            if self._failure:
                raise self._failure
            return bool(self._queue) and not self._stopped

    def _take(self) -> dict[str, Any]:
        """Remove the oldest batch from the queue, and return it. Without a thread, build it first."""
        if self._thread is None:
            self._enqueue_current_batch()
        with self._condition:
            batch, self._taken_plan, self._taken, self._taken_frac = self._queue.popleft()
            self._condition.notify_all()
        return batch

    def get_feed_dict(self, single_threaded: bool = False) -> tuple[dict[Any, Any], dict[str, Any]]:
        """Take the next batch, as a feed dict for a TensorFlow session.

        :param single_threaded: Assert that no thread was started, so that the batch is built in the caller's thread.
        :returns: A pair of dicts. The first is keyed by each tensor's ``placeholder`` and ``lengths[dim]``, and has the
            arrays in the tensor's axis order. The second has ``seq_tag`` and ``seq_idx``.
        :raises IndexError: If no batch is left.
        :raises OptionError: If a tensor of ``extern_data`` has no placeholder.
        :raises RuntimeError: If ``single_threaded`` is set although the thread was started.
        """
        if single_threaded and self._thread:
            raise RuntimeError("single_threaded=True is for a provider whose thread was not started.")
        if not self.have_more_data():
            raise IndexError("no batch is left. Ask have_more_data() first.")
        tensors = self._tensors()
        for key, tensor in tensors.items():
            if tensor.placeholder is None:
                raise OptionError("extern_data", f'"{key}" holds no placeholder. Set one, or iterate for plain dicts.')
        batch, feed = self._take(), {}
        for key, tensor in tensors.items():
            axis = tensor.axis(batch_dim)
            feed[tensor.placeholder] = np.moveaxis(batch[key], 0, axis) if axis else batch[key]
            for dim in tensor.dynamic_dims:
                if tensor.lengths.get(dim) is not None:
                    feed[tensor.lengths[dim]] = batch[f"{key}_seq_lens"]
        return feed, {key: batch[key] for key in META_KEYS}

    def stop_threads(self) -> None:
        """Stop the thread, waiting at most two seconds for a read in progress. It is safe to call this again."""
        with self._condition:
            was_stopped, self._stopped = self._stopped, True
            self._condition.notify_all()
        if self._thread and not was_stopped:
            # A dataset that is stuck in a read must not hold up the caller. Its thread ends when the read does.
            self._thread.join(_STOP_SECONDS)

    # Progress and resuming

    def have_reached_end(self) -> bool:
        """Return whether the consumer has taken every batch. This is never true after a failure or an early stop."""
        if self._thread is None:
            return not self.batches.failure and not self.batches.has_more()
        with self._condition:
            return self._exhausted and not self._queue

    def position_frac(self) -> float:
        """Return where the last batch taken ends in the epoch, from 0 to 1. Other ranks may have batches after it."""
        return self._taken_frac

    def get_complete_frac(self) -> float:
        """Return the fraction of the epoch, from 0 to 1, that the consumer has taken."""
        if self._thread is None:
            return self.batches.completed_frac()
        return 1.0 if self.have_reached_end() else self._taken_frac

    @property
    def num_batches_taken(self) -> int:
        """The number of the epoch's batches up to and including the last one taken. Those of other ranks count too.

        :meta private:
        """
        return self._taken.number if self._taken else 0

    def count_new_seqs(self) -> int:
        """Return how many sequences begin in the last batch taken. Later chunks of a sequence do not count."""
        if self._taken_plan is None:
            return 0
        segments, context = self._taken_plan.segments, self.dataset.options.context()
        first_frames = [[-context.get(key, (0, 0))[0]] for key in segments.keys]
        return int((segments.start == first_frames).all(axis=0).sum())

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch that was taken, as a dict of plain values.

        Batches that wait in the queue do not count as taken. Each rank has its own state.
        """
        if self._thread is None:
            return self.batches.state_at(self.batches.position())
        with self._condition:
            self._condition.wait_for(lambda: self._taken or self._failure)
            if self._taken is None:
                raise self._failure or AssertionError
            return self.batches.state_at(self._taken)

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool = True) -> None:
        """Resume from a result of :meth:`state_dict`, without reading the batches before it.

        :param state: The state. The dataset must already be in the epoch ``state["epoch"]``.
        :param strict: If False, the batch options may differ, and reading resumes from the same sequence.
        :raises DataError: If the epoch, the order or, with ``strict``, a batch option differs from the saved one.
        """
        with self._paused():
            self._queue.clear()
            self._thread, self._taken, self._failure, self._stopped, self._exhausted = None, None, None, False, False
            self.batches.restore(state, strict=strict)

    def count_batches(self) -> int:
        """Return how many batches this provider yields in all, from the epoch's start or from the loaded state.

        :meta private:
        """
        with self._paused():
            numbers = self.batches.batch_numbers()
        before, up_to_end = (range(stop)[self.batch_slice or slice(None)] for stop in (numbers.start, numbers.stop))
        return max(len(up_to_end) - len(before), 0)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """Keep the thread away from the dataset, which serves one thread at a time. After an error it stays stopped."""
        was_running = self._thread is not None and not self._stopped
        if self._thread:
            self.stop_threads()
            self._thread.join()
        yield
        if was_running:
            self.start_threads()

    def get_dataset_name(self) -> str:
        """Return the name of the dataset."""
        return self.dataset.name

    # Choosing keys and batches

    def _exclude_data_key(self, key: str) -> bool:
        """Return whether to skip a key although it is in ``data_keys``. A subclass may override this.

        The default skips the keys that the network adds itself, ``extern_data.extra_added_keys``.

        :meta public:
        """
        return key in self.extern_data.extra_added_keys

    def _tensors(self) -> dict[str, Tensor]:
        return {
            key: declared_tensor(self.extern_data, key) for key in self.data_keys if not self._exclude_data_key(key)
        }

    def _owns_current_batch(self) -> bool:
        return self.batches.get_current_batch_idx() in range(sys.maxsize)[self.batch_slice or slice(None)]

    def _prefetch_upcoming(self, kept: slice | None) -> None:
        """Let the dataset's workers decode the next batches, except those that other ranks take."""
        current, own = self.batches.get_current_batch_idx(), range(sys.maxsize)[kept or slice(None)]
        count = self.dataset.prefetch_depth // len(self.batches.peek_next_n(1)[0].seq_idx) + 2
        upcoming = enumerate(self.batches.peek_next_n(count * own.step), current)
        self.dataset.prefetch(np.concatenate([batch.seq_idx for number, batch in upcoming if number in own]))

    def _skip_to_own_batch(self) -> bool:
        """Advance the plan past the batches of other ranks, and return whether a batch is left."""
        while self.batches.has_more() and not self._owns_current_batch():
            self.batches.advance(1)
        return self.batches.has_more()
