"""The transport of `--nproc`, `srun` and TF_CONFIG: sums in host memory, over connections that only ranks can open."""

import ipaddress
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, final

import numpy as np

from tfengine.distributed.launch import Launch
from tfengine.distributed.secret import how_to_share
from tfengine.distributed.termination import print_without_blocking
from tfengine.distributed.transports.handshake import (
    LOOPBACK,
    RankListener,
    RefusedError,
    connect_to_rank,
    receive_into,
)
from tfengine.distributed.transports.host import HostTransport
from tfengine.errors import UserError

_LEAST_BYTES_FOR_RING = 1 << 16
_RETRY_SECONDS = 0.05


@final
class TcpTransport(HostTransport):
    """Sums over TCP: small arrays at rank 0, which takes two hops, and large ones in a ring, which loads all links
    alike.
    """

    name = "TCP"

    def __init__(self, launch: Launch, config: Any, key: bytes) -> None:
        super().__init__(launch, config)
        self._key, self._endpoints = key, _endpoints(launch)
        self._listener: RankListener | None = None
        self._awaited = 0
        """The rank that this one is trying to reach."""
        self._rank_0_links: dict[int, socket.socket] = {}
        """The connections between rank 0 and the other ranks, by the rank at the other end."""
        self._ring: list[socket.socket] = []
        """The connections to the previous rank and to the next."""
        self._sender = ThreadPoolExecutor(1, thread_name_prefix="ring")

    def connect(self) -> None:
        """Connect every rank to rank 0, and then to its two neighbours in the ring."""
        rank, num_ranks = self.launch.rank, self.launch.num_ranks
        before, after = (rank - 1) % num_ranks, (rank + 1) % num_ranks
        host, port = self._endpoints[rank]
        try:
            self._listener = RankListener(
                host if _is_loopback(host) else None, port, self._key, f"sums of rank {rank}", self._warn
            )
        except OSError as error:
            raise UserError(
                f"rank {rank} cannot listen on port {port} ({error.strerror}). Free it, or choose another "
                "in TF_CONFIG or, under Slurm, with TFENGINE_PORT."
            ) from None
        with self._listener as listener:
            self._rank_0_links = {0: self._connect_with_retries(0)} if rank else listener.admit(range(1, num_ranks))
            self.sum(np.zeros(1, np.int32), channel=0, turn=0)  # after this, all ranks listen
            # The ring's two links with rank 0 exist already. Two ranks share one connection for both directions.
            to_before = self._rank_0_links[before] if 0 in (rank, before) else listener.admit([before])[before]
            to_after = self._rank_0_links[after] if 0 in (rank, after) else self._connect_with_retries(after)
        self._ring = [to_before, to_after]

    def absent_ranks(self) -> str:
        if self.launch.rank or not self._listener:
            absent = self._awaited
        else:
            absent = min(set(range(1, self.launch.num_ranks)) - self._listener.admitted.keys(), default=0)
        if self.launch.rank and self._rank_0_links and absent == 0:
            return super().absent_ranks()  # only rank 0 knows whom it waits for
        return f"rank {absent} at {self.launch.addresses[absent]}"

    def _warn(self) -> None:
        """Warn of a caller with the wrong key. It is no error, or anyone could end the job. The log is not open yet."""
        problem = f"rank {self.launch.rank} has refused a caller with another secret, and keeps waiting."
        print_without_blocking(f"warning: {problem} {how_to_share()}", kind="")

    def _connect_with_retries(self, rank: int) -> socket.socket:
        """Connect to a rank, waiting until it listens. Raise if it has another key."""
        self._awaited = rank
        while True:
            try:
                return connect_to_rank(*self._endpoints[rank], self._key, f"sums of rank {rank}", self.launch.rank)
            except RefusedError:
                raise UserError(
                    f"rank {rank} at {self.launch.addresses[rank]} has another secret, or belongs to another job. "
                    + how_to_share()
                ) from None
            except OSError:
                time.sleep(_RETRY_SECONDS)

    def sum(self, values: np.ndarray, *, channel: int, turn: int) -> np.ndarray:
        total = values.flatten()
        if total.nbytes >= _LEAST_BYTES_FOR_RING:
            self._sum_in_ring(total)
        else:
            self._sum_at_rank_0(total)
        return total.reshape(values.shape)

    def _sum_at_rank_0(self, total: np.ndarray) -> None:
        """Replace `total` [N] by its sum over the ranks, which rank 0 computes and sends back."""
        if self.launch.rank:
            self._rank_0_links[0].sendall(_bytes_of(total))
            receive_into(self._rank_0_links[0], _bytes_of(total))
            return
        theirs = np.empty_like(total)
        for connection in self._rank_0_links.values():
            receive_into(connection, _bytes_of(theirs))
            total += theirs
        for connection in self._rank_0_links.values():
            connection.sendall(_bytes_of(total))

    def _sum_in_ring(self, total: np.ndarray) -> None:
        """Reduce-scatter, then all-gather. One rank finishes each chunk, so all ranks get the same bits."""
        rank, num_ranks = self.launch.rank, self.launch.num_ranks
        chunks = np.array_split(total, num_ranks)
        theirs = np.empty_like(chunks[0])
        for hop in range(num_ranks - 1):
            arriving = chunks[(rank - hop - 1) % num_ranks]
            self._pass_on(chunks[(rank - hop) % num_ranks], theirs[: len(arriving)])
            arriving += theirs[: len(arriving)]
        for hop in range(num_ranks - 1):
            self._pass_on(chunks[(rank + 1 - hop) % num_ranks], chunks[(rank - hop) % num_ranks])

    def _pass_on(self, outgoing: np.ndarray, incoming: np.ndarray) -> None:
        """Send `outgoing` to the next rank, while receiving `incoming` from the previous one."""
        before, after = self._ring
        sending = self._sender.submit(after.sendall, _bytes_of(outgoing))
        receive_into(before, _bytes_of(incoming))
        sending.result()

    def own_addresses(self) -> list[str]:
        return [self._endpoints[self.launch.rank][0].strip("[]")]

    def close(self) -> None:
        self._sender.shutdown()
        for connection in (*self._rank_0_links.values(), *self._ring):
            connection.close()


def _endpoints(launch: Launch) -> list[tuple[str, int]]:
    """Return each rank's host and port. A job on one host uses the loopback interface, whatever that host is called."""
    places = [(host, int(port)) for host, _, port in (address.rpartition(":") for address in launch.addresses)]
    is_local = launch.is_on_one_host
    return [(LOOPBACK if is_local or host in ("localhost", "[::1]") else host, port) for host, port in places]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.view(np.uint8).data
