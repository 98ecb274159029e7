"""The files of the graph cache. An entry that cannot be read or written counts as absent, and raises no error."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from tfengine.errors import UserError
from tfengine.files import cache_folder

SWITCH = "TFENGINE_GRAPH_CACHE"
MAX_BYTES = 128 << 20
"""The size of all entries together. One may take a quarter of it."""
_ENDING = ".graph"
_CHECKSUM_BYTES = 32


def is_enabled() -> bool:
    """Return False if the environment switches the cache off."""
    value = os.environ.get(SWITCH) or "1"
    if value not in ("0", "1"):
        raise UserError(f'{SWITCH} is "{value}". Set it to 0 to switch the cache off, or to 1.')
    return value == "1"


def read_entry(key: str) -> bytes | None:
    """Return the content stored under `key`, unless it is damaged or another user could have written it."""
    try:
        path = _folder() / f"{key}{_ENDING}"
        # Without O_NONBLOCK, opening a pipe would wait for a writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.geteuid() or status.st_mode & 0o022 or not 0 < status.st_size <= MAX_BYTES:
                return None  # a graph is a program: its ops can write files
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(key, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # marks it as recently used
    return content


def write_entry(key: str, content: bytes) -> None:
    """Store `content` atomically, readable only by this user, and delete the least recently used entries."""
    if len(content) > MAX_BYTES // 4:
        return
    with contextlib.suppress(OSError):
        folder = _folder()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, scratch = tempfile.mkstemp(_ENDING, ".", folder)
        try:
            with open(descriptor, "wb") as file:  # no fsync: after a power cut, the checksum tells
                file.write(_checksum(key, content) + content)
            os.replace(scratch, folder / f"{key}{_ENDING}")
        finally:
            Path(scratch).unlink(missing_ok=True)
        _evict(folder)


def _evict(folder: Path) -> None:
    """Delete the oldest files beyond `MAX_BYTES`, including those that killed processes have left unfinished."""
    files = []
    for path in folder.glob(f"*{_ENDING}"):
        with contextlib.suppress(FileNotFoundError):  # another process may be evicting too
            status = path.lstat()
            files.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > MAX_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()


def _folder() -> Path:
    try:
        return cache_folder() / "graphs"
    except RuntimeError as error:  # the user has no home folder
        raise FileNotFoundError from error


def _checksum(key: str, content: bytes) -> bytes:
    """Return a checksum that includes the key, so that an entry is valid under no other name."""
    return hashlib.sha256(key.encode() + content).digest()
