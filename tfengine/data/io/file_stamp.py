"""Notice that a data file has been rewritten since it was indexed."""

import os
import stat
from dataclasses import dataclass
from typing import Self

from tfengine.errors import DataError


@dataclass(frozen=True, slots=True)
class FileStamp:
    """A file's size and modification time. Take it before indexing, and `check` it after each read."""

    path: str
    size: int
    mtime_ns: int

    @classmethod
    def of(cls, path: str, descriptor: int | None = None) -> Self:
        """Return the stamp of `path`, or of its open `descriptor`."""
        status = os.stat(path if descriptor is None else descriptor)
        return cls(path, status.st_size, status.st_mtime_ns)

    @classmethod
    def if_readable(cls, path: str) -> Self | None:
        """Return the stamp of a regular file, or None for a pipe or a missing file, which its reader reports."""
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return None
        return cls(path, status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None

    def check(self, file: str | int) -> None:
        """Raise a `DataError` if the file, given as a path or a descriptor, has changed.

        An open file that was replaced by a rename still has its old content, so its descriptor passes.
        """
        try:
            status = os.stat(file)
        except OSError as error:
            raise DataError(
                f"{self.path}: cannot be read ({error.strerror}). Leave it there while a job runs."
            ) from None
        if status.st_size != self.size or status.st_mtime_ns != self.mtime_ns:
            raise DataError(
                f"{self.path}: has changed since it was first read. Start the job again, "
                "and write new data under a new name while a job runs."
            )


class WatchedFiles:
    """Detects changes in files that are reopened for each read, since batches were planned from their first version."""

    def __init__(self) -> None:
        self._stamps: dict[str, FileStamp] = {}

    def watch(self, path: str) -> str:
        """Return `path`, or raise a `DataError` if the file has changed since the first call."""
        if known := self._stamps.get(path):
            known.check(path)
        elif stamp := FileStamp.if_readable(path):
            self._stamps[path] = stamp
        return path

    def paths(self) -> list[str]:
        return list(self._stamps)
