"""Lock files, which stop a second job from writing to the same outputs.

Cluster file systems often have no locks, or locks that only one node sees. So a lock is a file that is created
exclusively, names its holder, and is touched every second as a heartbeat. Another job takes it over if the holder's
process has ended or its heartbeat has stopped.
"""

import contextlib
import logging
import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from tfengine.errors import UserError
from tfengine.files import cannot_write, remove_stale_scratch_files

log = logging.getLogger(__name__)
HEARTBEAT_SECONDS = 1.0
STALE_SECONDS = 15.0
_held: dict[Path, str] = {}
"""This process's lock files, each with its content."""


@contextlib.contextmanager
def hold_lock(path: str, key: str) -> Iterator[None]:
    """Hold the lock on `path` for the block, or raise if a running job has it. `key` is the config key for `path`."""
    target = Path(path).absolute()
    file = target.parent.resolve() / f".{target.name}.lock"
    new_folders = [folder for folder in target.parents if not folder.exists()]
    try:
        holder = _held.get(file) or _acquire(file)
    except OSError as error:
        raise UserError(cannot_write(path, error)) from None
    if holder is not None:
        name = holder.partition("\n")[0] or "unnamed"
        raise UserError(f'{path}: is in use by another job ({name}). Wait for it, or choose another "{key}".')
    released = threading.Event()
    heartbeat = threading.Thread(target=_send_heartbeats, args=[file, released], name="lock", daemon=True)
    heartbeat.start()
    try:
        remove_stale_scratch_files(target)
        yield
    finally:
        released.set()
        heartbeat.join()
        content = _held.pop(file)
        with contextlib.suppress(OSError):
            if _read(file) == content:
                file.unlink()
            for folder in new_folders:
                folder.rmdir()  # only if nothing was written


def verify_locks() -> None:
    """Raise if another job has taken over one of this process's locks.

    Call this before a write: a job that was suspended for long may have been considered dead.
    """
    for file, content in list(_held.items()):
        if _read(file) != content:
            raise UserError(
                f"{file}: was removed, or taken over by another job, so this one writes nothing more. "
                "Run the command again."
            )


def _acquire(file: Path) -> str | None:
    """Take the lock and return None, or return the lock file's content if a running job holds it."""
    while True:
        file.parent.mkdir(parents=True, exist_ok=True)
        if _create(file):
            return None
        holder = _read(file)
        if holder is None:
            continue
        if _is_alive(file, holder):
            return _read(file) or holder
        # Of several jobs that found the holder dead, only one can move its file away.
        aside = file.with_name(f"{file.name}.{secrets.token_hex(4)}")
        with contextlib.suppress(FileNotFoundError):
            if _read(file) == holder:
                file.rename(aside)
                if _read(aside) == holder:
                    aside.unlink()
                else:
                    aside.rename(file)


def _create(file: Path) -> bool:
    """Create the lock file for this process. Returns False if it exists already."""
    pid = os.getpid()
    lines = [f"process {pid} on {socket.gethostname()}", _pid_namespace(), _process_start_time(pid) or "", str(file)]
    try:
        descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        return False
    with contextlib.suppress(OSError), open(descriptor, "wb") as opened:  # a full disk is reported by the next write
        opened.write(os.fsencode("\n".join([*lines, secrets.token_hex(8)])))
    _held[file] = _read(file) or ""
    return True


def _is_alive(file: Path, holder: str) -> bool:
    """Return whether a lock's holder still runs: by its process if it is on this machine, or else by its heartbeat."""
    name, *details = holder.split("\n")
    process = re.fullmatch(r"process (\d+) on (.*)", name)
    if process and process[2] == socket.gethostname() and os.path.isdir("/proc/self"):
        start = _process_start_time(int(process[1]))
        if not details:  # an older release's lock has no heartbeat
            return start is not None
        if details[0] == _pid_namespace() and start and details[1:3] == [start, str(file)]:
            return int(process[1]) != os.getpid()
        if details[0] == _pid_namespace() and (int(process[1]) == os.getpid() or _has_ended(int(process[1]))):
            return False
    log.info(f"{file} is held by {name or 'another job'}. Waiting up to {STALE_SECONDS:g} s to see if it still runs")
    first, deadline = _last_heartbeat(file), time.monotonic() + STALE_SECONDS
    while first is not None and time.monotonic() < deadline:
        time.sleep(HEARTBEAT_SECONDS / 4)
        if (latest := _last_heartbeat(file)) != first:
            return latest is not None
    return False


def _send_heartbeats(file: Path, released: threading.Event) -> None:
    while not released.wait(HEARTBEAT_SECONDS):
        with contextlib.suppress(OSError):
            if _read(file) == _held[file]:
                os.utime(file)


def _last_heartbeat(file: Path) -> int | None:
    """Return the lock file's modification time, or None if the file is gone.

    Callers only look for a change, so the hosts' clocks need not agree. Opening the file bypasses the cache of NFS.
    """
    try:
        with file.open("rb") as opened:
            return os.fstat(opened.fileno()).st_mtime_ns
    except FileNotFoundError:
        return None


def _read(file: Path) -> str | None:
    try:
        return os.fsdecode(file.read_bytes())
    except FileNotFoundError:
        return None


def _pid_namespace() -> str:
    """Return an id that two processes share only if they are in the same container on the same boot of a machine."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return secrets.token_hex(8)


def _process_start_time(pid: int) -> str | None:
    """Return a process's start time, which tells it from a later one with the same id. None if it has ended."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return None
    return None if state == "Z" else fields[18]


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    except PermissionError:  # another user's, which /proc may hide
        return False
    return _process_start_time(pid) is None
