"""The launcher's handle on one process, on any host, and the relay of its output in whole lines."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, cast

from horovod.runner.util import network, remote

from . import keeper

_output_lock = threading.Lock()


def write_line(stream: IO[str], line: str) -> None:
    """Both streams share the lock, as they often end in one file. A reader that has left ends no job."""
    with _output_lock, contextlib.suppress(OSError, ValueError):
        encoding = getattr(stream, "encoding", None) or "utf-8"
        stream.write(line.encode(encoding, "replace").decode(encoding) + "\n")
        stream.flush()


class Process:
    """`label` begins each line of output. `copies` is a folder for the files `stdout` and `stderr`."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        host: str,
        settings: Any,
        label: str,
        copies: Path | None = None,
    ) -> None:
        start = f"exec {shlex.quote(sys.executable)} -I -S {shlex.quote(keeper.__file__)}"
        if network.resolve_host_address(host) not in network.get_local_host_addresses():
            ssh = remote.get_remote_command(shlex.quote(start), host, settings.ssh_port, settings.ssh_identity_file)
            start = f"exec {ssh}"
        if settings.verbose:
            write_line(sys.stdout, f"[{label}] on {host}: {shlex.join(command)}")
        pipe = subprocess.PIPE
        self._keeper = subprocess.Popen(
            f"trap '' TERM USR1 INT; {start}",  # ssh has to outlive a signal to all processes
            shell=True,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
            encoding="utf-8",
            errors="replace",
        )
        self._orders = cast(IO[str], self._keeper.stdin)
        self._relays = [
            threading.Thread(
                target=self._relay, args=[name, label, copies, settings.prefix_output_with_timestamp], daemon=True
            )
            for name in ("stdout", "stderr")
        ]
        for relay in self._relays:
            relay.start()
        self._tell(json.dumps({"command": list(command), "environment": dict(environment), "folder": os.getcwd()}))

    def status(self) -> int | None:
        """As a shell gives it, or None while the process runs."""
        status = self._keeper.poll()
        return 128 - status if status and status < 0 else status

    def send(self, number: signal.Signals) -> None:
        self._tell(number.name)

    def end(self) -> None:
        """SIGTERM, and SIGKILL some seconds later. Does not wait."""
        with contextlib.suppress(OSError):
            self._orders.close()

    def close(self) -> None:
        """End the process if it still runs, and wait for it and the rest of its output."""
        self.end()
        try:
            self._keeper.wait(2 * keeper.GRACE_SECONDS)
        except subprocess.TimeoutExpired:  # ssh has lost its host
            self._keeper.kill()
            self._keeper.wait()
        for relay in self._relays:
            relay.join(keeper.GRACE_SECONDS if self._keeper.returncode else None)

    def _tell(self, line: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            print(line, file=self._orders, flush=True)

    def _relay(self, name: str, label: str, copies: Path | None, with_time: bool) -> None:
        with contextlib.ExitStack() as stack:
            targets = [getattr(sys, name)]
            if copies:
                targets.append(stack.enter_context((copies / name).open("w", encoding="utf-8")))
            for line in stack.enter_context(getattr(self._keeper, name)):
                prefix = f"{time.asctime() if with_time else ''}[{label}]<{name}>:"
                for target in targets:
                    write_line(target, prefix + line.removesuffix("\n"))
