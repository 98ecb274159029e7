"""Bring the ranks of a job together, within a deadline."""

import contextlib
import functools
import json
import secrets
import socket
import threading
from collections.abc import Sequence

from tfengine.config.settings import RunSettings
from tfengine.distributed.context import DistributedContext
from tfengine.distributed.devices import session_config
from tfengine.distributed.launch import Launch
from tfengine.distributed.leaving import leave, say_last_words
from tfengine.distributed.options import DistributedOptions
from tfengine.distributed.shared_memory import SharedMemory
from tfengine.distributed.transports import LOOPBACK, HorovodTransport, TensorFlowTransport, Transport
from tfengine.distributed.watchdog import LEAST_PATIENCE, Watchdog
from tfengine.errors import UserError


def join(launch: Launch, options: DistributedOptions, settings: RunSettings) -> DistributedContext:
    if launch.num_ranks == 1:
        return DistributedContext(options)
    config = session_config(settings, launch.local_rank)
    patience = max(options.timeout, LEAST_PATIENCE)  # hosts differ by many seconds in how fast they start
    deadline = threading.Timer(patience, _give_up, [launch, patience])
    deadline.daemon = True
    deadline.start()
    try:
        usual = TensorFlowTransport if launch.addresses else functools.partial(HorovodTransport, patience=patience)
        transport = (options.transport or usual)(launch, config)
        context = DistributedContext(options, transport=transport)
        if launch.num_local_ranks == launch.num_ranks:
            context.shared_memory = SharedMemory.agreed(launch.rank, launch.num_ranks, context.gather)
        connections = _connect_to_rank_0(context, transport)
    finally:
        deadline.cancel()
    context.watchdog = Watchdog(launch.rank, connections, options.timeout, speaks=launch.local_rank == 0)
    return context


def _connect_to_rank_0(context: DistributedContext, transport: Transport) -> dict[int, socket.socket]:
    """The watchdog's connections. Their port and password travel through the transport."""
    if context.rank:
        hosts, port, password = context.gather(("", 0, ""))[0]
        if not (connection := _reach(hosts, port)):
            raise UserError(f"rank {context.rank} cannot reach rank 0 at {' or '.join(hosts)}, port {port}.")
        connection.sendall(json.dumps([password, context.rank]).encode().ljust(64))
        return {0: connection}
    is_one_host = transport.launch.num_local_ranks == context.num_ranks
    everywhere = {"family": socket.AF_INET6, "dualstack_ipv6": True} if socket.has_dualstack_ipv6() else {}
    where = (LOOPBACK if is_one_host else "", 0)
    with socket.create_server(where, backlog=context.num_ranks, **({} if is_one_host else everywhere)) as server:  # type: ignore[arg-type]
        password, connections = secrets.token_hex(16), dict[int, socket.socket]()
        context.gather(([LOOPBACK] if is_one_host else transport.own_addresses(), server.getsockname()[1], password))
        while len(connections) < context.num_ranks - 1:
            connection, _ = server.accept()
            connection.settimeout(5)
            with contextlib.suppress(OSError, ValueError, TypeError):
                given, rank = json.loads(connection.recv(64, socket.MSG_WAITALL))
                if secrets.compare_digest(given, password):
                    connections[rank] = connection
                    continue
            connection.close()
    return connections


def _reach(hosts: Sequence[str], port: int) -> socket.socket | None:
    for host in hosts:
        with contextlib.suppress(OSError):
            return socket.create_connection((host.strip("[]"), port), timeout=3)
    return None


def _give_up(launch: Launch, patience: float) -> None:
    absent = f"one of the {launch.num_ranks} ranks"
    for rank, address in enumerate(launch.addresses):
        host, _, port = address.rpartition(":")
        if rank != launch.rank and not _reach([host], int(port)):
            absent = f"rank {rank} at {address}"
            break
    say_last_words(f"{absent} did not join within {patience:g} s. Check that {launch.launcher} starts every rank.")
    leave()
