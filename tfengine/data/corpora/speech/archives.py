"""Read files from a zip archive or a folder, from any process."""

import os
import zipfile
import zlib
from typing import Any

from tfengine.data.corpora.audio.recordings import Recording
from tfengine.data.io.file_content import decode_text, read_text
from tfengine.data.io.file_stamp import WatchedFiles
from tfengine.data.io.unpacking import check_unpacked
from tfengine.errors import DataError

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)


class Archive:
    """A zip archive or a folder. A zip archive is opened on first use, once in each process."""

    def __init__(self, path: str, *, is_zip: bool) -> None:
        self.path, self.is_zip = path, is_zip
        self._files = WatchedFiles()
        self._opened: tuple[int, zipfile.ZipFile] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_opened": None}

    def _zip(self) -> zipfile.ZipFile:
        # After a fork, an inherited file would share its position with the parent.
        if not self._opened or self._opened[0] != os.getpid():
            try:
                self._opened = os.getpid(), zipfile.ZipFile(self._files.watch(self.path))
            except _ZIP_ERRORS as error:
                cause = getattr(error, "strerror", None) or error
                raise DataError(f"{self.path}: cannot be read as zip ({cause}). Check the path and the file.") from None
        return self._opened[1]

    def names(self) -> list[str]:
        return self._zip().namelist()

    def place(self, name: str) -> str:
        """Return the path of a member, for messages and for files in a folder."""
        return os.path.join(self.path, name)

    def read(self, name: str) -> bytes:
        """Return the content of a member of a zip archive."""
        archive = self._zip()
        try:
            member = archive.getinfo(name)
            check_unpacked(self.place(name), member.file_size, min(member.compress_size, os.path.getsize(self.path)))
            with archive.open(member) as file:
                return file.read(member.file_size + 1)  # without a limit, a member with a false size is unpacked whole
        except KeyError:
            raise DataError(f"{self.path} has no file {name}. Add it, or correct its name.") from None
        except _ZIP_ERRORS as error:
            self._files.watch(self.path)
            raise DataError(f"{self.place(name)} is damaged ({error}). Copy or write the archive again.") from None

    def read_text(self, name: str) -> str:
        return decode_text(self.place(name), self.read(name)) if self.is_zip else read_text(self.place(name))

    def recording(self, name: str) -> Recording:
        if self.is_zip:
            return Recording(self.place(name), self.read(name))
        return Recording(self._files.watch(self.place(name)))
