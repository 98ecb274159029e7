"""Restore the process-wide state that a job, its config, or a library that they import may change.

The Python API runs inside someone else's program. The command line owns its process, and does not need this.
"""

import contextlib
import csv
import logging
import os
import random
import signal
import sys
import threading
import warnings
from collections.abc import Iterator

import numpy as np

from tfengine.backend import tf
from tfengine.backend.gpus import restore_visible_gpus


@contextlib.contextmanager
def restore_process_state() -> Iterator[None]:
    """Undo the block's changes to the process when it ends, also by an exception.

    Imports and the layer registry are restored by `open_config`.
    """
    with contextlib.ExitStack() as undo:
        undo.callback(_set_environment, dict(os.environ))
        with contextlib.suppress(FileNotFoundError):  # the working folder may have been deleted
            undo.callback(os.chdir, os.getcwd())
        undo.callback(csv.field_size_limit, csv.field_size_limit())
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        undo.callback(np.seterr, **np.geterr())
        undo.callback(sys.setrecursionlimit, sys.getrecursionlimit())
        undo.callback(setattr, sys, "excepthook", sys.excepthook)
        undo.enter_context(warnings.catch_warnings())
        undo.enter_context(_restore_output_streams())
        undo.enter_context(_restore_loggers())
        undo.enter_context(_restore_signal_handlers())
        undo.enter_context(_restore_cpu_affinity())
        undo.enter_context(_restore_eager_mode())
        undo.enter_context(restore_visible_gpus())
        yield


def _set_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    for name, value in variables.items():
        if os.environ.get(name) != value:
            os.environ[name] = value


@contextlib.contextmanager
def _restore_output_streams() -> Iterator[None]:
    """Restore `sys.stdout`, `sys.stderr` and their file descriptors, which the log redirects when a disk is full."""
    streams = sys.stdout, sys.stderr
    copies = {}
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):  # a daemon may have closed it
            copies[descriptor] = os.dup(descriptor)
    try:
        yield
    finally:
        sys.stdout, sys.stderr = streams
        for stream in streams:
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()
        for descriptor, copy in copies.items():
            os.dup2(copy, descriptor)
            os.close(copy)


@contextlib.contextmanager
def _restore_loggers() -> Iterator[None]:
    """Restore the handlers and levels of the loggers that exist now. A newly imported library keeps its own logger."""
    loggers = [
        logger for logger in list(logging.root.manager.loggerDict.values()) if isinstance(logger, logging.Logger)
    ]
    states = [(logger, [*logger.handlers], logger.level, logger.propagate) for logger in (logging.root, *loggers)]
    try:
        yield
    finally:
        for logger, handlers, level, propagate in states:
            logger.handlers[:] = handlers
            logger.propagate = propagate
            if logger.level != level:
                logger.setLevel(level)


@contextlib.contextmanager
def _restore_signal_handlers() -> Iterator[None]:
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():  # no other thread can have changed them
            for number, handler in handlers.items():
                if handler is not None and signal.getsignal(number) is not handler:
                    signal.signal(number, handler)


@contextlib.contextmanager
def _restore_cpu_affinity() -> Iterator[None]:
    """Give each thread its cores back. Threads that were started in the block get the cores of the calling thread."""
    if not hasattr(os, "sched_getaffinity"):
        yield
        return
    own_cores = os.sched_getaffinity(0)
    cores_by_thread = _cores_by_thread()
    try:
        yield
    finally:
        if os.sched_getaffinity(0) != own_cores:
            for thread in _cores_by_thread():
                with contextlib.suppress(OSError):  # the thread has ended
                    os.sched_setaffinity(thread, cores_by_thread.get(thread, own_cores))


def _cores_by_thread() -> dict[int, set[int]]:
    cores = {}
    for thread in map(int, os.listdir("/proc/self/task")):
        with contextlib.suppress(OSError):
            cores[thread] = os.sched_getaffinity(thread)
    return cores


@contextlib.contextmanager
def _restore_eager_mode() -> Iterator[None]:
    """Switch eager execution back on if the config has switched it off, as code for TensorFlow 1 often does."""
    was_eager = "tensorflow" not in sys.modules or tf.executing_eagerly()
    try:
        yield
    finally:
        if was_eager and "tensorflow" in sys.modules and not tf.executing_eagerly():
            tf.compat.v1.reset_default_graph()  # TensorFlow refuses the switch while a default graph exists
            tf.compat.v1.enable_eager_execution()
