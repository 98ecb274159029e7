"""Connect the ranks of a job, within a deadline."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tfengine.config.keys.settings import RunSettings
from tfengine.distributed.context import DistributedContext
from tfengine.distributed.cores import thread_count
from tfengine.distributed.devices import limit_threads, session_config
from tfengine.distributed.launch import Launch
from tfengine.distributed.options import DistributedOptions
from tfengine.distributed.secret import job_key
from tfengine.distributed.termination import exit_now, print_without_blocking
from tfengine.distributed.transports.base import Transport
from tfengine.distributed.transports.handshake import LOOPBACK, RankListener, connect_to_rank
from tfengine.distributed.transports.horovod import HorovodTransport
from tfengine.distributed.transports.nccl import Nccl, keep_nccl_private
from tfengine.distributed.transports.shared_memory import SharedMemory
from tfengine.distributed.transports.tcp import TcpTransport
from tfengine.distributed.watchdog import LEAST_PATIENCE, Watchdog
from tfengine.errors import UserError

_NCCL_SECONDS = 600.0  # its op may have to be compiled
_NCCL_HANGS = (
    f"NCCL did not start within {_NCCL_SECONDS:g} s. NCCL_DEBUG=INFO shows where it waits. Often "
    'NCCL_SOCKET_IFNAME has to name the interface between the hosts. "sync_on_cpu" does without NCCL.'
)


def join(
    launch: Launch, options: DistributedOptions, settings: RunSettings, *, is_pinned: bool = False
) -> DistributedContext:
    """Connect to the other ranks, start the watchdog, and return the context.

    `is_pinned`: this rank has its own cores.
    """
    if launch.num_ranks == 1:
        return DistributedContext(options)
    key = job_key(launch, os.environ)
    config = session_config(settings, launch.local_rank, threads=os.cpu_count())
    patience = max(options.timeout, LEAST_PATIENCE)  # hosts differ by many seconds in how fast they start
    keep_nccl_private(launch)
    transports: list[Transport] = []

    def explain_wait() -> str:
        absent = transports[0].absent_ranks() if transports else f"one of the {launch.num_ranks} ranks"
        return f"{absent} did not join within {patience:g} s. Check that all ranks start, with one secret."

    with _deadline(patience, explain_wait):
        transports.append(transport := _make_transport(launch, options, config, key, patience))
        transport.connect()
        threads = thread_count(launch, is_pinned=is_pinned)
        limit_threads(config, threads)  # before the first session, which fixes the thread pools
        context = DistributedContext(options, transport=transport, key=key, threads=threads)
        if launch.is_on_one_host:
            context.shared_memory = SharedMemory.create_on_all_ranks(launch.rank, launch.num_ranks, context.gather)
        connections = _connect_to_rank_0(context, transport, key)
    context.watchdog = Watchdog(launch.rank, connections, options.timeout, prints_errors=launch.local_rank == 0)
    _choose_path_between_gpus(context, transport)
    return context


def _make_transport(launch: Launch, options: DistributedOptions, config: Any, key: bytes, patience: float) -> Transport:
    """Return the user's transport, or else TCP if the launcher gives addresses, or else Horovod."""
    if options.transport:
        return options.transport(launch, config)
    if launch.addresses:
        return TcpTransport(launch, config, key)
    return HorovodTransport(launch, config, patience)


def _choose_path_between_gpus(context: DistributedContext, transport: Transport) -> None:
    """Use NCCL for sums if it works on all ranks, or else host memory. A user's transport gets every sum itself."""
    config, options = transport.config, context.options
    has_gpu = bool(config.device_count["GPU"])
    card = (socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES"), config.gpu_options.visible_device_list)
    cards = context.gather(card if has_gpu else None)
    if not any(cards) or options.sync_on_cpu:
        return
    if not all(cards):
        context.host_fallback = f"rank {cards.index(None)} has no GPU."
    elif options.transport:
        context.transport_takes_gpu_sums = True
    elif transport.has_nccl:
        # Horovod aborts if ranks share a GPU, so check first. Our own NCCL path just tries, since under Slurm
        # different GPUs can have the same number.
        if len(set(cards)) == len(cards):
            context.transport_takes_gpu_sums = True
        else:
            context.host_fallback = "NCCL needs a GPU for each rank. Start no more ranks on a host than it has GPUs."
    else:
        try:
            with context.without_timeout(), _deadline(_NCCL_SECONDS, lambda: _NCCL_HANGS):
                context.nccl = Nccl.create_on_all_ranks(transport.launch, config, context.gather)
        except UserError as error:
            context.host_fallback = f"NCCL does not start: {error}"


def _connect_to_rank_0(context: DistributedContext, transport: Transport, key: bytes) -> dict[int, socket.socket]:
    """Open the watchdog's connections, by rank. Rank 0 listens, and sends its port through the transport."""
    if context.rank:
        hosts, port = context.gather(([""], 0))[0]
        for host in hosts:
            with contextlib.suppress(OSError):
                return {0: connect_to_rank(host, port, key, "watchdog", context.rank)}
        raise UserError(f"rank {context.rank} cannot reach rank 0 at {' or '.join(hosts)}, port {port}.")
    is_local = transport.launch.is_on_one_host
    with RankListener(LOOPBACK if is_local else None, 0, key, "watchdog") as listener:
        context.gather(([LOOPBACK] if is_local else transport.own_addresses(), listener.port))
        return listener.admit(range(1, context.num_ranks))


@contextlib.contextmanager
def _deadline(seconds: float, explain_wait: Callable[[], str]) -> Iterator[None]:
    """End the process if the block takes longer than `seconds`, wherever it is stuck."""

    def give_up() -> None:
        print_without_blocking(explain_wait())
        exit_now()

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
