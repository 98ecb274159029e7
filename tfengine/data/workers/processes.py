"""Run calls in worker processes. Each is a new interpreter, since forking beside other threads can deadlock."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

from tfengine.data.workers.pickling import ProcessLocal, import_hook, pack
from tfengine.errors import DataError, Stopped, explain, users_frame

_START = """
import signal, sys
for number in sys.argv[2].split():
    signal.signal(int(number), signal.SIG_IGN)
sys.path[:] = sys.argv[3:]
from tfengine.data.workers.processes import serve
serve(int(sys.argv[1]))
"""
HAS_WORKERS = sys.platform != "win32"
"""A worker inherits a file descriptor, which Windows does not offer."""
_DRAIN_SECONDS = 0.05
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class WorkerTracebackError(Exception):
    """Carries a worker's traceback, as the `__cause__` of the exception that it raised."""


class Worker:
    """Runs calls in a child process, in order. The child ends when this is closed or collected, or its parent ends."""

    def __init__(self, owner: str) -> None:
        if not HAS_WORKERS:
            raise DataError(f"{owner}: worker processes are not supported on Windows. Set num_workers to 0.")
        self._owner, self._parent = owner, os.getpid()
        self._num_pending = 0
        self._pipe, child_end = Pipe()
        # A scheduler signals every process of a job. A parent that handles that needs its workers until it has saved.
        handled = [number for number in Stopped.SIGNALS if callable(signal.getsignal(number))]
        ignored = " ".join(str(number.value) for number in handled if number != signal.SIGINT)
        with child_end:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(child_end.fileno()), ignored, *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[child_end.fileno()],
                env={**_ONE_THREAD, **os.environ},
                process_group=0,  # Ctrl-C is for the parent, which may want to finish its step
            )
        self.close = weakref.finalize(self, _stop_process, self._process, self._pipe, self._parent)
        self._send(pickle.dumps(import_hook()))

    @property
    def is_usable(self) -> bool:
        """Whether this process can send it calls: False once it is closed, and in a forked copy of its parent."""
        return self.close.alive and self._parent == os.getpid()

    def drain(self) -> bool:
        """Discard unread results, and return whether the worker is now alive and idle."""
        with contextlib.suppress(EOFError, OSError):
            while self.is_usable and self._num_pending and self._pipe.poll(_DRAIN_SECONDS):
                self._pipe.recv_bytes()
                self._num_pending -= 1
        return self.is_usable and not self._num_pending and self._process.poll() is None

    def submit(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Queue the call `function(state, *arguments)`. `state` is a dict that the worker keeps between calls."""
        self._send(pack((function, arguments), self._owner))
        self._num_pending += 1

    def result(self) -> Any:
        """Wait for the oldest pending call, and return its result or raise its exception."""
        try:
            # A process that the child has forked would keep the pipe open, so check on the child itself too.
            while not self._pipe.poll(1.0):
                if self._process.poll() is not None:
                    raise EOFError
            reply = self._pipe.recv_bytes()
        except (EOFError, OSError):
            raise self._exit_error() from None
        self._num_pending -= 1
        value, trace = pickle.loads(reply)
        if trace:
            raise value from WorkerTracebackError(trace)
        return value

    def _send(self, message: bytes) -> None:
        try:
            self._pipe.send_bytes(message)
        except OSError:
            raise self._exit_error() from None

    def _exit_error(self) -> DataError:
        """Close a worker that has died, and return the error that says how."""
        self.close()
        code = self._process.returncode
        how = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
        return DataError(
            f"{self._owner}: worker process {self._process.pid} {how}. "
            "If memory ran out, use fewer workers. Otherwise run without workers to find the cause."
        )


class WorkerPool(ProcessLocal):
    """Keeps worker processes alive from one epoch to the next."""

    def __init__(self) -> None:
        self._workers: list[Worker] = []

    def idle_workers(self, count: int, owner: str) -> list[Worker]:
        """Return `count` idle workers. Any that is still busy is replaced, which is quicker than waiting for it."""
        kept = [worker for worker in self._workers[:count] if worker.drain()]
        for worker in self._workers:
            if worker not in kept:
                worker.close()
        self._workers = kept + [Worker(owner) for _ in range(count - len(kept))]
        return list(self._workers)

    def close(self) -> None:
        self.idle_workers(0, "")


def _stop_process(process: subprocess.Popen[bytes], pipe: Connection, parent: int) -> None:
    if os.getpid() == parent:
        process.kill()
        process.wait()
    pipe.close()


def serve(descriptor: int) -> None:
    """Run a worker's main loop. Threads read and write the pipe, so that neither process blocks on the other."""
    pipe = Connection(descriptor)
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    for ends in ((pipe.recv_bytes, calls.put), (replies.get, pipe.send_bytes)):
        threading.Thread(target=_relay, args=ends, daemon=True).start()
    if hook := pickle.loads(calls.get()):
        hook.install_in_worker()
    state: dict[str, Any] = {}
    while True:
        replies.put(_run_call(calls.get(), state))


def _relay(take: Callable[[], bytes], give: Callable[[bytes], None]) -> None:
    """Pass messages from `take` to `give`, and exit the process when the pipe closes."""
    try:
        while True:
            give(take())
    finally:
        # The system closes the parent's end of the pipe however the parent ends, even by SIGKILL.
        os._exit(0)


def _run_call(call: bytes, state: dict[str, Any]) -> bytes:
    """Run one pickled call. Returns a pickled pair: its result and None, or its exception and traceback."""
    try:
        function, arguments = pickle.loads(call)
        return pack((function(state, *arguments), None), "the result of a worker")
    except BaseException as error:
        trace = traceback.format_exc()
        if frame := users_frame(error):
            error.add_note(f"at {frame.filename}:{frame.lineno}, in a worker process")
        try:
            reply = pack((error, trace), "an error")
            pickle.loads(reply)
        except Exception:  # many exception classes cannot be rebuilt from their pickle
            reply = pickle.dumps((DataError(explain(error)), trace))
        return reply
    finally:
        sys.stdout.flush()
