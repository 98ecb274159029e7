"""Keep a second job away from the files that one is writing."""

import contextlib
import errno
import fcntl
import logging
import os
import socket
from collections.abc import Iterator
from pathlib import Path

from tfengine.errors import UserError
from tfengine.files import cannot_write, remove_stale_scratch_files

log = logging.getLogger(__name__)
_held: set[Path] = set()  # the system lets a process take its own lock again


@contextlib.contextmanager
def locked(path: str, key: str) -> Iterator[None]:
    """The lock is the system's, so it ends with its holder, however that ends. `key` is the one that names `path`."""
    target = Path(path).absolute()
    file = target.parent.resolve() / f".{target.name}.lock"
    new_folders = [folder for folder in target.parents if not folder.exists()]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        descriptor = None if file in _held else _acquire(file)
    except OSError as error:
        raise UserError(cannot_write(path, error)) from None
    if descriptor is None:
        holder = _name() if file in _held else file.read_text(errors="replace").strip()
        raise UserError(f'{path}: is in use by another job ({holder}). Wait for it, or choose another "{key}".')
    _held.add(file)
    try:
        remove_stale_scratch_files(target)
        yield
    finally:
        _held.remove(file)
        with contextlib.suppress(OSError):
            file.unlink()
            for folder in new_folders:
                folder.rmdir()  # only if nothing was written
        os.close(descriptor)


def _acquire(file: Path) -> int | None:
    while True:
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                os.close(descriptor)
                return None
            log.warning(f"{file.parent} offers no locks ({error.strerror}), so a second job would not be noticed.")
        # A holder that has just ended may have removed the file that we opened.
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), file.stat()):
                with contextlib.suppress(OSError):  # a full disk shows soon enough
                    os.ftruncate(descriptor, os.write(descriptor, _name().encode()))
                return descriptor
        os.close(descriptor)


def _name() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"
