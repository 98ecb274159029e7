"""Turn SIGTERM, SIGUSR1 and Ctrl-C into a stop request, which a training answers between two steps."""

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Iterator
from typing import Self

from tfengine.distributed.termination import exit_now, print_without_blocking
from tfengine.errors import Stopped


class StopRequest:
    """Listens for signals within `with`. Within `deferred` a signal sets `is_requested`; elsewhere it ends the job.

    Python runs a signal handler only when TensorFlow returns, which may be never. So a thread receives the signals.
    """

    def __init__(self) -> None:
        self.is_requested = self._is_deferred = self._was_interrupted = False

    def __enter__(self) -> Self:
        self._undo = contextlib.ExitStack()
        if threading.current_thread() is threading.main_thread():
            ours, theirs = socket.socketpair()
            theirs.setblocking(False)
            listener = threading.Thread(target=self._listen, args=[ours], name="signals", daemon=True)
            listener.start()
            self._undo.callback(listener.join)
            self._undo.callback(theirs.close)
            self._undo.callback(theirs.shutdown, socket.SHUT_WR)  # a forked child may hold a copy
            self._undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(theirs.fileno()))
            for number in Stopped.SIGNALS:
                self._undo.callback(signal.signal, number, signal.signal(number, self._handle))
            _listening[:] = [self]
            self._undo.callback(_listening.clear)
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Within the block, a signal only sets `is_requested`, so that the caller can save before it stops."""
        self._is_deferred = True
        try:
            yield
        finally:
            self._is_deferred = False

    def _handle(self, number: int, _: object) -> None:
        """Python's signal handler, on the main thread."""
        if self._is_deferred:
            self.is_requested = True
        elif number == signal.SIGINT:
            raise KeyboardInterrupt

    def _listen(self, connection: socket.socket) -> None:
        with connection:
            while received := connection.recv(1):
                if received[0] in Stopped.SIGNALS:
                    self._on_signal(signal.Signals(received[0]))

    def _on_signal(self, number: signal.Signals) -> None:
        """React to a signal on the listening thread, even while the main thread is inside TensorFlow."""
        is_interrupt = number == signal.SIGINT
        if is_interrupt and self._was_interrupted:
            print_without_blocking("interrupted", kind="")
            exit_now(130)
        self._was_interrupted |= is_interrupt
        if self._is_deferred:
            self.is_requested = True
            again = " Ctrl-C again leaves at once." if is_interrupt else ""
            print_without_blocking(f"{number.name}: stopping after this step.{again}", kind="")
        elif not is_interrupt and not self.is_requested:
            print_without_blocking(f"stopped by {number.name}. Run the same command to resume.", kind="")
            exit_now(Stopped.STATUS)


_listening: list[StopRequest] = []


def _leave_signals_to_child() -> None:
    """Restore the default handlers in a forked child.

    A config's own multiprocessing ends its workers with SIGTERM, which must not stop the training.
    """
    if _listening:
        _listening.clear()
        signal.set_wakeup_fd(-1)
        for number in Stopped.SIGNALS:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)


os.register_at_fork(after_in_child=_leave_signals_to_child)
