"""Write files atomically: under a temporary name first, which is renamed once the content is complete."""

import contextlib
import errno
import os
import re
import shutil
import sys
from collections.abc import Iterator
from concurrent import futures
from contextlib import contextmanager
from pathlib import Path

from tfengine.errors import UserError

SAFETENSORS_NAMES = ("model.safetensors", "model.safetensors.index.json")
"""The files that hold or list the weights in a model's folder."""
_folders_in_use: set[Path] = set()
_background_writes: set[futures.Future[None]] = set()


def cannot_write(path: object, error: Exception) -> str:
    """Return the error message for a failed write to `path`."""
    number = getattr(error, "errno", None)
    if number == errno.EEXIST:  # mkdir reports this if a file has the folder's name
        number = errno.ENOTDIR
    if number:
        reason = os.strerror(number)
    else:  # libraries put the system's reason at the end of their own text
        lines = str(error).rpartition("; ")[2].splitlines()
        reason = lines[0] if lines else "unknown"
    return f"{path}: cannot be written ({reason}). Check the folder and its free space."


@contextmanager
def discard_stderr() -> Iterator[None]:
    """Discard what the block writes to the file descriptor of standard error, as C libraries do."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


def cache_folder() -> Path:
    """Return the folder for compiled kernels and other files that are slow to build but can be rebuilt."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfengine")


def scratch_name(path: Path) -> Path:
    """Return a hidden temporary name beside `path`. A rename is atomic only within one file system."""
    _folders_in_use.add(path.parent.absolute())
    return path.with_name(f".{path.name}.{os.getpid()}.partial")


def remove_scratch_files() -> None:
    """Delete this process's temporary files. Call it before exiting without unwinding the stack."""
    for folder in list(_folders_in_use):
        for scratch in folder.glob(f".*.{os.getpid()}.partial*"):
            if scratch.is_dir():
                shutil.rmtree(scratch, ignore_errors=True)
            else:
                scratch.unlink(missing_ok=True)


def note_background_write(write: futures.Future[None]) -> None:
    """Register a write in another thread, so that `wait_for_background_writes` waits for it."""
    _background_writes.add(write)
    write.add_done_callback(_background_writes.discard)


def wait_for_background_writes(seconds: float) -> None:
    """Wait up to `seconds` for running writes, so that an abrupt exit loses no checkpoint."""
    futures.wait(_background_writes.copy(), seconds)


def remove_stale_scratch_files(path: Path) -> None:
    """Delete the temporary files that killed jobs have left for `path`. The caller must hold the lock on `path`."""
    pattern = re.compile(
        rf"\.{re.escape(path.name)}(\.pretrain)?(\.\d+(\.step\d+)?|\.learning_rates|\.\w+\.json|\.metrics\.jsonl(\.old)?)?\.\d+\.partial.*"
    )
    for scratch in path.parent.iterdir():
        if pattern.fullmatch(scratch.name):
            scratch.unlink(missing_ok=True)


def publish(scratch: Path, path: Path) -> None:
    """Flush a finished temporary file to the disk, and rename it to `path`."""
    with scratch.open("rb+") as file:
        os.fsync(file.fileno())
    scratch.replace(path)
    with contextlib.suppress(OSError):  # makes the rename survive a power cut, where the file system allows it
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to. It is renamed to `path` if the block succeeds, and deleted if not."""
    final = Path(path)
    final.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_name(final)
    try:
        yield scratch
        publish(scratch, final)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: str, content: bytes) -> None:
    """Write `content` to `path` completely or not at all. A failure raises a `UserError`."""
    try:
        with atomic_path(path) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        raise UserError(cannot_write(path, error)) from None
