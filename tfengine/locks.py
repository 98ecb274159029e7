"""Keep a second job away from the files that one is writing.

Cluster file systems often have no locks, or locks that only one node sees. So the lock is a file that is created
exclusively, names its holder, and is touched every second. docs/resuming.rst gives the rules for taking one over.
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
    """Hold the lock on `path`, or refuse if a live job has it. `key` is the config key that names `path`."""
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
    heartbeat = threading.Thread(target=_keep_alive, args=[file, released], name="lock", daemon=True)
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
    """Call before a write. A job that was suspended for long may have been taken for dead."""
    for file, content in list(_held.items()):
        if _read(file) != content:
            raise UserError(
                f"{file}: was removed, or taken over by another job, so this one writes nothing more. "
                "Run the command again."
            )


def _acquire(file: Path) -> str | None:
    """None if the lock is now ours, or else the content that its live holder wrote."""
    while True:
        file.parent.mkdir(parents=True, exist_ok=True)
        if _create(file):
            return None
        if (holder := _read(file)) is None:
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
    pid = os.getpid()
    lines = [f"process {pid} on {socket.gethostname()}", _process_space(), _start_of(pid) or "", str(file)]
    try:
        descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        return False
    with contextlib.suppress(OSError), open(descriptor, "wb") as opened:  # a full disk shows soon enough
        opened.write(os.fsencode("\n".join([*lines, secrets.token_hex(8)])))
    _held[file] = _read(file) or ""
    return True


def _is_alive(file: Path, holder: str) -> bool:
    """A holder on this machine is looked up. Any other has to show its heartbeat."""
    name, *details = holder.split("\n")
    process = re.fullmatch(r"process (\d+) on (.*)", name)
    if process and process[2] == socket.gethostname() and os.path.isdir("/proc/self"):
        start = _start_of(int(process[1]))
        if not details:  # an older release's lock has no heartbeat
            return start is not None
        if details[0] == _process_space() and start and details[1:3] == [start, str(file)]:
            return int(process[1]) != os.getpid()
        if details[0] == _process_space() and (int(process[1]) == os.getpid() or _has_ended(int(process[1]))):
            return False
    log.info(f"{file} is of {name or 'another job'}. Waiting up to {STALE_SECONDS:g} s to see whether that still runs")
    first, deadline = _last_heartbeat(file), time.monotonic() + STALE_SECONDS
    while first is not None and time.monotonic() < deadline:
        time.sleep(HEARTBEAT_SECONDS / 4)
        if (latest := _last_heartbeat(file)) != first:
            return latest is not None
    return False


def _keep_alive(file: Path, released: threading.Event) -> None:
    while not released.wait(HEARTBEAT_SECONDS):
        with contextlib.suppress(OSError):
            if _read(file) == _held[file]:
                os.utime(file)


def _last_heartbeat(file: Path) -> int | None:
    """Only changes of it count, so the hosts' clocks need not agree. Opening the file gets past NFS's cache."""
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


def _process_space() -> str:
    """Equal for two processes only if they see each other's ids: one boot of one machine, and one container."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return secrets.token_hex(8)


def _start_of(pid: int) -> str | None:
    """When a running process started, which tells it from a later one with the same id."""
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
    return _start_of(pid) is None
