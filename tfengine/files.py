"""Write files whole or not at all."""

import contextlib
import errno
import os
import re
from collections.abc import Iterator
from concurrent import futures
from contextlib import contextmanager
from pathlib import Path

from tfengine.errors import UserError

_folders_in_use: set[Path] = set()
_background_writes: set[futures.Future[None]] = set()


def cannot_write(path: object, error: Exception) -> str:
    """The message for a failed write. Libraries put the system's reason at the end of their own text."""
    number = getattr(error, "errno", None)
    number = errno.ENOTDIR if number == errno.EEXIST else number  # what mkdir says of a file in a folder's place
    reason = os.strerror(number) if number else (str(error).rpartition("; ")[2].splitlines() or ["unknown"])[0]
    return f"{path}: cannot be written ({reason}). Check the folder and its free space."


def cache_folder() -> Path:
    """For what takes long to build, and can be built again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfengine")


def scratch_name(path: Path) -> Path:
    """A hidden name beside `path`: a rename is atomic only within one file system."""
    _folders_in_use.add(path.parent.absolute())
    return path.with_name(f".{path.name}.{os.getpid()}.partial")


def remove_scratch_files() -> None:
    """For a process that has to end without unwinding its stack."""
    for folder in list(_folders_in_use):
        for scratch in folder.glob(f".*.{os.getpid()}.partial*"):
            scratch.unlink(missing_ok=True)


def note_background_write(write: futures.Future[None]) -> None:
    _background_writes.add(write)
    write.add_done_callback(_background_writes.discard)


def wait_for_background_writes(seconds: float) -> None:
    """For a process that has to end without unwinding its stack, and should not lose a checkpoint by that."""
    futures.wait(_background_writes.copy(), seconds)


def remove_stale_scratch_files(path: Path) -> None:
    """What killed jobs left of files whose names begin like `path`. Only for the holder of its lock."""
    pattern = re.compile(
        rf"\.{re.escape(path.name)}(\.pretrain)?(\.\d+(\.step\d+)?|\.learning_rates|\.\w+\.json|\.metrics\.jsonl(\.old)?)?\.\d+\.partial.*"
    )
    for scratch in path.parent.iterdir():
        if pattern.fullmatch(scratch.name):
            scratch.unlink(missing_ok=True)


def publish(scratch: Path, path: Path) -> None:
    """Give a finished file its final name, once its content is on the disk."""
    with scratch.open("rb+") as file:
        os.fsync(file.fileno())
    scratch.replace(path)
    with contextlib.suppress(OSError):  # the new name has to outlast a power cut too. Some file systems refuse
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a name to write to. It becomes `path` if the block succeeds, and is removed if not."""
    final = Path(path)
    final.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_name(final)
    try:
        yield scratch
        publish(scratch, final)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: str, content: bytes) -> None:
    try:
        with atomic_path(path) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        raise UserError(cannot_write(path, error)) from None
