"""DistributedContext: a rank's view of the job. It is handed to whoever needs it, and also serves one rank alone."""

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
    """`options` are the entries of `distributed`, or the `horovod_*` keys. With no transport, there is one rank.

    `key` signs the ranks' messages, and `threads` is this rank's share of the cores.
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
        """Take the options that a startup callback has changed."""
        if options.transport is not self.options.transport:
            raise UserError('startup_callback: comes too late to choose the "transport". Set it in the config itself.')
        self.options = options
        if self.watchdog:
            self.watchdog.timeout = options.timeout

    def should_sync_now(self, *, epoch_step_idx: int) -> bool:
        """Whether the ranks synchronise after this step, counted from 0 in each epoch."""
        steps, seconds = self.options.param_sync_step, self.options.param_sync_time_diff
        if self.options.reduce_type == "grad" or (steps is None and seconds is None):
            return True
        is_time = seconds is not None and time.monotonic() - self._last_sync >= seconds
        return is_time or (steps is not None and epoch_step_idx % steps == steps - 1)

    @property
    def placement(self) -> Placement:
        """Where the training data stands among the ranks."""
        return self.placement_of(self.rank, self.num_ranks)

    def placement_of(self, rank: int, num_ranks: int) -> Placement:
        """That of any rank, also in a job of another size."""
        by_seed = self.options.dataset_distribution == "random_seed_offset"
        return Placement(rank, num_ranks, rank * SEED_STRIDE if by_seed else 0)

    @property
    def own_batches(self) -> slice:
        return slice(self.rank, None, self.num_ranks)

    # In a graph

    def session(self, graph: Any, config: Any) -> Any:
        return self._transport.session(graph, config) if self._transport else tf.compat.v1.Session("", graph, config)

    def collectives(self) -> Collectives:
        """For the sums of one session call. Run them inside `waiting`."""
        return Collectives(self._all_reduce)

    def _all_reduce(self, tensor: Raw, *, on_cpu: bool) -> Raw:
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
        """How sums travel, for the log."""
        assert self._transport
        if self._sums_on_gpu and (self.nccl or self._transport.has_nccl):
            return f"NCCL for gradients, {self._transport.name} for the rest"
        if self.shared_memory and self.options.shared_memory and not self._sums_on_gpu:
            return f"{self._transport.name}, with shared memory for large sums"
        return self._transport.name

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Marks a session call that holds collectives."""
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
        """A vector of int32 or float64, summed over the ranks."""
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
        with self.waiting():
            return self._host_session.run(total, {feed: values})

    def count(self, flag: bool) -> int:
        """For how many ranks the flag is true."""
        return int(self.sum(np.array([flag], np.int32))[0])

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank. Each fills its own stretch of a message that is otherwise zero."""
        if not self._transport:
            return [value]
        pickled = pickle.dumps(value)
        own = np.frombuffer(sign(self._key, pickled) + pickled, np.uint8)
        sizes = self.sum(np.where(np.arange(self.num_ranks) == self.rank, float(len(own)), 0.0))
        ends = np.cumsum(sizes).astype(np.int64)
        # Few sizes, since each needs an op of its own.
        step = min(max(1024, 1 << (int(ends[-1]) // 4).bit_length()), _LARGEST_MESSAGE)
        message = np.zeros((-(-ends[-1] // (4 * step)), step), np.int32)
        content = message.view(np.uint8).reshape(-1)
        content[ends[self.rank] - len(own) : ends[self.rank]] = own
        for part in message:
            part[:] = self.sum(part)
        return [self._unpickle(part.data, rank) for rank, part in enumerate(np.split(content, ends)[:-1])]

    def _unpickle(self, message: memoryview, rank: int) -> Any:
        """Unpickling can run code, and not every transport keeps strangers out."""
        signature, pickled = message[:SIGNATURE_BYTES], message[SIGNATURE_BYTES:]
        if not hmac.compare_digest(signature, sign(self._key, pickled)):
            raise UserError(f"a message from rank {rank} is not signed with this job's secret. {how_to_share()}")
        return pickle.loads(pickled)

    def from_rank_0(self, work: Callable[[], T]) -> T:
        """Rank 0 does the work, for however long it takes, and all ranks get the result."""
        with self.rank_0_excused():
            result = work() if self.rank == 0 else None
        return self.gather(result)[0]  # type: ignore[return-value]

    def rank_0_excused(self) -> AbstractContextManager[None]:
        """Within the block, rank 0 does not count as stalled: its watchdog keeps the others waiting."""
        return nullcontext() if self.rank else self.excused()

    def excused(self) -> AbstractContextManager[None]:
        """Within the block, this rank does not count as stalled."""
        return self.watchdog.doing("excused") if self.watchdog else nullcontext()

    def working(self) -> AbstractContextManager[None]:
        """Suspends an excuse."""
        return self.watchdog.doing("working") if self.watchdog else nullcontext()

    def note_progress(self) -> None:
        if self.watchdog:
            self.watchdog.note_progress()

    def finish(self) -> None:
        """Wait until all ranks are done. By then their warnings have reached rank 0."""
        if self.watchdog:
            self.watchdog.finish()

    def close(self) -> None:
        self.finish()
        if self._host_session is not None:
            self._host_session.close()
        for part in (self.nccl, self.shared_memory, self._transport):
            if part:
                part.close()
