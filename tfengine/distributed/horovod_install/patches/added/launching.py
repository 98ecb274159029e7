"""Where Horovod's launcher calls us: to start ranks and tasks, and to end with an exit status."""

import copy
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from horovod.runner.common.util import codec, hosts
from horovod.runner.common.util.env import is_exportable
from horovod.runner.http.http_server import RendezvousServer

from . import admission, job
from .keeper import STOP_SIGNALS
from .processes import Process, write_line


def as_command(launch: Callable[[], object], *, verbose: bool) -> None:
    """Run `launch` as the whole of a command. Only `--verbose` shows a traceback."""
    for number in STOP_SIGNALS:  # before the ranks start, there is nothing to save
        signal.signal(number, lambda *_: os._exit(job.STOPPED))
    try:
        launch()
    except job.JobEndedError as ending:
        message, status = str(ending), ending.status
    except Exception as error:
        if verbose:
            raise
        message, status = str(error).strip(), 1
    else:
        message, status = "", 0
    for number in STOP_SIGNALS:  # the status stands
        signal.signal(number, signal.SIG_IGN)
    if status:
        write_line(sys.stderr, f"horovodrun: {message}")
        os._exit(status)  # an elastic job may have left threads


def run_ranks(
    settings: Any, interfaces: Collection[str], environment: Mapping[str, str], address: str, command: Sequence[str]
) -> None:
    """Run a job of fixed size. Raises `JobEndedError` unless every rank finishes."""
    if not command:
        raise ValueError("name a command to run, as in: horovodrun -np 2 tfengine train config.py")
    slots = hosts.get_host_assignments(hosts.parse_hosts(settings.hosts), settings.num_proc, settings.num_proc)
    store = RendezvousServer(settings.verbose)
    shared = _shared_variables(environment, interfaces, address, store.start(), elastic=False)
    store.init(slots)
    ranks: dict[int, Process] = {}
    with job.noting_signals() as received:
        try:
            for slot in slots:
                ranks[slot.rank] = _start_rank(slot, command, shared, settings)
            job.supervise(ranks, received)
        finally:
            for process in ranks.values():
                process.end()
            for process in ranks.values():
                process.close()
            store.stop()


def elastic_rank_runner(
    settings: Any,
    interfaces: Collection[str],
    environment: Mapping[str, str],
    address: str,
    port: int,
    command: Sequence[str],
    shutdown: threading.Event,
) -> Callable[[Any, Sequence[threading.Event]], tuple[int, float]]:
    """A function that runs one rank until it ends or an event is set, and returns its status and the time."""
    shared = _shared_variables(environment, interfaces, address, port, elastic=True)

    def run(slot: Any, events: Sequence[threading.Event]) -> tuple[int, float]:
        process = _start_rank(slot, command, shared, settings)
        while process.status() is None and not any(event.is_set() for event in [shutdown, *events]):
            time.sleep(0.1)
        process.close()
        return process.status() or 0, time.time()

    return run


def start_tasks(host_names: Sequence[str], _local_names: object, driver_addresses: object, settings: Any) -> None:
    """Start on each host the task that looks for a network interface that all hosts share."""
    public_settings = copy.copy(settings)
    public_settings.key = None
    environment = {name: value for name, value in os.environ.items() if is_exportable(name)} | admission.variables()
    for index, host in enumerate(host_names):
        arguments = map(codec.dumps_base64, (index, len(host_names), driver_addresses, public_settings))
        Process([sys.executable, "-m", "horovod.runner.task_fn", *arguments], environment, host, settings, label=host)


def _shared_variables(
    environment: Mapping[str, str], interfaces: Collection[str], address: str, port: int, *, elastic: bool
) -> dict[str, str]:
    from horovod.runner.gloo_run import create_run_env_vars  # that module imports this one

    exported = {name: value for name, value in environment.items() if is_exportable(name)}
    of_job = create_run_env_vars(address, interfaces, port, elastic)
    return exported | {"PYTHONUNBUFFERED": "1"} | {name: str(value) for name, value in of_job.items()}


def _start_rank(slot: Any, command: Sequence[str], shared: Mapping[str, str], settings: Any) -> Process:
    from horovod.runner.gloo_run import create_slot_env_vars

    copies = None
    if settings.output_filename:
        copies = Path(settings.output_filename, f"rank.{slot.rank:0{len(str(settings.num_proc - 1))}d}")
        copies.mkdir(parents=True, exist_ok=True)
    variables = {**shared, **create_slot_env_vars(slot)}
    return Process(command, variables, slot.hostname, settings, str(slot.rank), copies)
