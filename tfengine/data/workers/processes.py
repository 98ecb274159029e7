"""Worker processes. Each is a new interpreter, because forking beside a framework's threads can deadlock."""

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
_SECONDS_TO_REST = 0.05
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class WorkerTracebackError(Exception):
    """Shows, as the cause of an error, where it arose in the worker."""


class Worker:
    """Runs calls in a child process, in order. The child ends when this is closed or collected, or its parent ends."""

    def __init__(self, owner: str) -> None:
        if not HAS_WORKERS:
            raise DataError(f"{owner}: worker processes are not supported on Windows. Set num_workers to 0.")
        self._owner, self._parent = owner, os.getpid()
        self._unanswered = 0
        self._pipe, theirs = Pipe()
        # A scheduler signals every process of a job. A parent that handles that needs its workers until it has saved.
        handled = [number for number in Stopped.SIGNALS if callable(signal.getsignal(number))]
        ignored = " ".join(str(number.value) for number in handled if number != signal.SIGINT)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), ignored, *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**_ONE_THREAD, **os.environ},
                process_group=0,  # Ctrl-C is for the parent, which may want to finish its step
            )
        self.close = weakref.finalize(self, _end, self._process, self._pipe, self._parent)
        self._send(pickle.dumps(import_hook()))

    @property
    def is_ours(self) -> bool:
        """False once it is closed, and in a forked copy of its parent."""
        return self.close.alive and self._parent == os.getpid()

    def comes_to_rest(self) -> bool:
        """Discard the answers that nobody has asked for. False if it is still busy, or gone."""
        with contextlib.suppress(EOFError, OSError):
            while self.is_ours and self._unanswered and self._pipe.poll(_SECONDS_TO_REST):
                self._pipe.recv_bytes()
                self._unanswered -= 1
        return self.is_ours and not self._unanswered and self._process.poll() is None

    def submit(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Have it call `function(state, *arguments)`, where `state` is a dict that it keeps."""
        self._send(pack((function, arguments), self._owner))
        self._unanswered += 1

    def result(self) -> Any:
        """Wait for the oldest call that is unanswered. Raises what that raised."""
        try:
            # A process that the child has forked would keep the pipe open, so silence needs a look too.
            while not self._pipe.poll(1.0):
                if self._process.poll() is not None:
                    raise EOFError
            reply = self._pipe.recv_bytes()
        except (EOFError, OSError):
            raise self._ended() from None
        self._unanswered -= 1
        value, trace = pickle.loads(reply)
        if trace:
            raise value from WorkerTracebackError(trace)
        return value

    def _send(self, message: bytes) -> None:
        try:
            self._pipe.send_bytes(message)
        except OSError:
            raise self._ended() from None

    def _ended(self) -> DataError:
        self.close()
        code = self._process.returncode
        how = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
        return DataError(
            f"{self._owner}: worker process {self._process.pid} {how}. "
            "If memory ran out, use fewer workers. Otherwise run without workers to find the cause."
        )


class WorkerPool(ProcessLocal):
    """Workers that last from epoch to epoch."""

    def __init__(self) -> None:
        self._workers: list[Worker] = []

    def idle_workers(self, count: int, owner: str) -> list[Worker]:
        """Any that are still busy with an abandoned epoch are replaced, since that is quicker than waiting."""
        kept = [worker for worker in self._workers[:count] if worker.comes_to_rest()]
        for worker in self._workers:
            if worker not in kept:
                worker.close()
        self._workers = kept + [Worker(owner) for _ in range(count - len(kept))]
        return list(self._workers)

    def close(self) -> None:
        self.idle_workers(0, "")


def _end(process: subprocess.Popen[bytes], pipe: Connection, parent: int) -> None:
    if os.getpid() == parent:
        process.kill()
        process.wait()
    pipe.close()


def serve(descriptor: int) -> None:
    """The child's life. Threads do the pipe's work, so that neither side waits for the other to read."""
    pipe = Connection(descriptor)
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    for ends in ((pipe.recv_bytes, calls.put), (replies.get, pipe.send_bytes)):
        threading.Thread(target=_relay, args=ends, daemon=True).start()
    if hook := pickle.loads(calls.get()):
        hook.install()
    state: dict[str, Any] = {}
    while True:
        replies.put(_answer(calls.get(), state))


def _relay(take: Callable[[], bytes], give: Callable[[bytes], None]) -> None:
    try:
        while True:
            give(take())
    finally:
        # The system closes the parent's end of the pipe however the parent ends, even by SIGKILL.
        os._exit(0)


def _answer(call: bytes, state: dict[str, Any]) -> bytes:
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
