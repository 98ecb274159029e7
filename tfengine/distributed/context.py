"""The `DistributedContext`: a rank's place in the job, and the operations that it runs together with the others."""

import functools
import hmac
import pickle
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np

from tfengine.backend import tf
from tfengine.data.placement import Placement
from tfengine.distributed.collectives import Collectives
from tfengine.distributed.launch import Launch
from tfengine.distributed.options import DistributedOptions, without_prefix
from tfengine.distributed.secret import SIGNATURE_BYTES, how_to_share, sign
from tfengine.distributed.transports.base import Transport
from tfengine.distributed.transports.nccl import Nccl
from tfengine.distributed.transports.shared_memory import LEAST_FLOATS, SharedMemory
from tfengine.distributed.watchdog import Watchdog
from tfengine.errors import UserError
from tfengine.options import parse_options
from tfengine.tensor.tensor import Raw
from tfengine.tensorflow_errors import describe_failure, is_out_of_memory

T = TypeVar("T")
SEED_STRIDE = 16127
_LARGEST_MESSAGE = 1 << 22  # in int32


class DistributedContext:
    """A rank's view of a job: its ``rank``, the ``num_ranks``, its ``local_rank`` on its host, and the ``options``.

    tfengine makes one for each job. In your own code, make one to validate a dict of options, and to ask
    :meth:`should_sync_now`.

    :param options: The entries of the config key ``distributed``, or the ``horovod_*`` keys. They may also be given as
        keyword arguments.
    :param transport: The connected :class:`Transport`. Without one, the job has a single rank.
    :param key: The job's secret key, which signs the messages between ranks.
    :param threads: This rank's share of the cores.
    :raises tfengine.errors.UserError: If an option is unknown or has an invalid value.
    """

    def __init__(
        self,
        options: Mapping[str, Any] | DistributedOptions | None = None,
        *,
        transport: Transport | None = None,
        key: bytes = b"",
        threads: int | None = None,
        **more: Any,
    ) -> None:
        if not isinstance(options, DistributedOptions):
            options = parse_options(DistributedOptions, without_prefix({**(options or {}), **more}))
        self.options = options
        launch = transport.launch if transport else Launch()
        self.rank, self.num_ranks, self.local_rank = launch.rank, launch.num_ranks, launch.local_rank
        self.watchdog: Watchdog | None = None
        self.shared_memory: SharedMemory | None = None
        self.threads = threads
        self.nccl: Nccl | None = None
        self.transport_takes_gpu_sums = False
        self.host_fallback: str | None = None
        """Why ranks with GPUs sum in host memory, unless `sync_on_cpu` asks for it."""
        self._transport, self._key = transport, key
        self._last_sync = time.monotonic()
        self._host_session: Any = None
        self._host_sums: dict[tuple[str, int], tuple[Raw, Raw]] = {}

    def reconfigure(self, options: DistributedOptions) -> None:
        """Replace the options by those that a startup callback has changed."""
        if options.transport is not self.options.transport:
            raise UserError('startup_callback: comes too late to choose the "transport". Set it in the config itself.')
        self.options = options
        if self.watchdog:
            self.watchdog.timeout = options.timeout

    def should_sync_now(self, *, epoch_step_idx: int) -> bool:
        """Return whether the ranks synchronise after a training step.

        With the ``reduce_type`` ``"grad"`` they always do. With ``"param"`` they do after every ``param_sync_step``
        steps, or once ``param_sync_time_diff`` seconds have passed since the last time, or after every step if neither
        is set.

        :param epoch_step_idx: The number of the step, counted from 0 in each epoch.
        """
        steps, seconds = self.options.param_sync_step, self.options.param_sync_time_diff
        if self.options.reduce_type == "grad" or (steps is None and seconds is None):
            return True
        is_time = seconds is not None and time.monotonic() - self._last_sync >= seconds
        return is_time or (steps is not None and epoch_step_idx % steps == steps - 1)

    @property
    def placement(self) -> Placement:
        """This rank's share of the training data, and its offset to the data's random seed."""
        return self.placement_of(self.rank, self.num_ranks)

    def placement_of(self, rank: int, num_ranks: int) -> Placement:
        """Return the placement of any rank, also in a job of another size."""
        by_seed = self.options.dataset_distribution == "random_seed_offset"
        return Placement(rank, num_ranks, rank * SEED_STRIDE if by_seed else 0)

    @property
    def own_batches(self) -> slice:
        """The slice of a dataset's batches that this rank computes: every `num_ranks`-th, from its own number."""
        return slice(self.rank, None, self.num_ranks)

    # In a graph

    def session(self, graph: Any, config: Any) -> Any:
        """Return a session that can run the all-reduces in `graph`."""
        return self._transport.session(graph, config) if self._transport else tf.compat.v1.Session("", graph, config)

    def collectives(self) -> Collectives:
        """Return a new chain for the all-reduces of one session call. Run them inside `in_collective`."""
        return Collectives(self._all_reduce)

    def _all_reduce(self, tensor: Raw, *, on_cpu: bool) -> Raw:
        """Add an op that sums `tensor` over the ranks: by NCCL, through shared memory, or through the transport."""
        if not (transport := self._transport):
            return tensor
        if not on_cpu and self._sums_on_gpu:
            return self.nccl.all_reduce(tensor) if self.nccl else transport.all_reduce(tensor, on_cpu=False)
        is_large = tensor.dtype == tf.float32 and len(tensor.shape) == 1 and tensor.shape[0] >= LEAST_FLOATS
        if self.shared_memory and self.options.shared_memory and is_large:
            with tf.device("/cpu:0"):
                return self.shared_memory.all_reduce(tensor, functools.partial(transport.all_reduce, on_cpu=True))
        return transport.all_reduce(tensor, on_cpu=True)

    @property
    def _sums_on_gpu(self) -> bool:
        return bool(self.nccl or self.transport_takes_gpu_sums) and not self.options.sync_on_cpu

    def describe_transport(self) -> str:
        """Return how tensors travel between the ranks, for the log."""
        assert self._transport
        if self._sums_on_gpu and (self.nccl or self._transport.has_nccl):
            return f"NCCL for gradients, {self._transport.name} for the rest"
        if self.shared_memory and self.options.shared_memory and not self._sums_on_gpu:
            return f"{self._transport.name}, with shared memory for large sums"
        return self._transport.name

    @contextmanager
    def in_collective(self) -> Iterator[None]:
        """Wrap a session call that runs all-reduces, so that the watchdog knows that this rank waits for the others.

        A failure becomes a `UserError`, after a pause in which the watchdog can name a lost rank. A success counts as
        the last synchronisation for `should_sync_now`.
        """
        try:
            with self.watchdog.doing("waiting") if self.watchdog else nullcontext():
                yield
        except tf.errors.OpError as error:
            if is_out_of_memory(error):
                raise
            time.sleep(3)  # most likely a peer is gone. Let the watchdog say which
            own = re.search(r"UserError: (.*)", error.message)  # raised in Python, by a `HostTransport`
            cause = own[1] if own else describe_failure(error)
            raise UserError(f"a step that all ranks share failed: {cause}") from error
        self._last_sync = time.monotonic()

    # On the host

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Sum an int32 or float64 vector [N] over the ranks. All ranks must call it."""
        if not self._transport:
            return values
        if self._host_session is None:
            self._host_session = self.session(tf.Graph(), self._transport.config)
        key = (values.dtype.name, len(values))
        if key not in self._host_sums:
            with self._host_session.graph.as_default(), tf.device("/cpu:0"):
                feed = tf.compat.v1.placeholder(values.dtype, values.shape)
                self._host_sums[key] = feed, self._all_reduce(feed, on_cpu=True)
        feed, total = self._host_sums[key]
        with self.in_collective():
            return self._host_session.run(total, {feed: values})

    def count(self, flag: bool) -> int:
        """Return on how many ranks the flag is true."""
        return int(self.sum(np.array([flag], np.int32))[0])

    def gather(self, value: T) -> list[T]:
        """Return the list of every rank's value, on every rank.

        Each rank writes its pickled value into its own part of a message of zeros, and the messages are summed.
        """
        if not self._transport:
            return [value]
        pickled = pickle.dumps(value)
        own = np.frombuffer(sign(self._key, pickled) + pickled, np.uint8)
        sizes = self.sum(np.where(np.arange(self.num_ranks) == self.rank, float(len(own)), 0.0))
        ends = np.cumsum(sizes).astype(np.int64)
        # Round the size up to a power of two, since each size needs an op of its own.
        step = min(max(1024, 1 << (int(ends[-1]) // 4).bit_length()), _LARGEST_MESSAGE)
        message = np.zeros((-(-ends[-1] // (4 * step)), step), np.int32)
        content = message.view(np.uint8).reshape(-1)
        content[ends[self.rank] - len(own) : ends[self.rank]] = own
        for part in message:
            part[:] = self.sum(part)
        return [self._unpickle(part.data, rank) for rank, part in enumerate(np.split(content, ends)[:-1])]

    def _unpickle(self, message: memoryview, rank: int) -> Any:
        """Verify the message's signature, then unpickle it.

        Unpickling can run code, and not every transport is private.
        """
        signature, pickled = message[:SIGNATURE_BYTES], message[SIGNATURE_BYTES:]
        if not hmac.compare_digest(signature, sign(self._key, pickled)):
            raise UserError(f"a message from rank {rank} is not signed with this job's secret. {how_to_share()}")
        return pickle.loads(pickled)

    def from_rank_0(self, work: Callable[[], T]) -> T:
        """Call `work` on rank 0, without a timeout, and return its result on all ranks."""
        with self.rank_0_without_timeout():
            result = work() if self.rank == 0 else None
        return self.gather(result)[0]  # type: ignore[return-value]

    def rank_0_without_timeout(self) -> AbstractContextManager[None]:
        """Within the block, rank 0 never counts as stalled, and the other ranks keep waiting for it."""
        return nullcontext() if self.rank else self.without_timeout()

    def without_timeout(self) -> AbstractContextManager[None]:
        """Within the block, this rank never counts as stalled."""
        return self.watchdog.doing("exempt") if self.watchdog else nullcontext()

    def with_timeout(self) -> AbstractContextManager[None]:
        """Within the block, this rank can count as stalled again, even inside `without_timeout`."""
        return self.watchdog.doing("working") if self.watchdog else nullcontext()

    def note_progress(self) -> None:
        """Tell the watchdog that this rank has made progress, which restarts its timeout."""
        if self.watchdog:
            self.watchdog.note_progress()

    def finish(self) -> None:
        """Wait until all ranks are done. By then their warnings have reached rank 0."""
        if self.watchdog:
            self.watchdog.finish()

    def close(self) -> None:
        """Wait until all ranks are done, then close the transport."""
        self.finish()
        if self._host_session is not None:
            self._host_session.close()
        for part in (self.nccl, self.shared_memory, self._transport):
            if part:
                part.close()
