"""Where an export goes: a file, a folder, or a folder's next numbered version. Each appears whole or not at all."""

import errno
import logging
import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import final

from tfengine.errors import UserError
from tfengine.files import publish, scratch_name

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Destination(ABC):
    """The `path` that the user has chosen. An export is written into the folder `scratch`, under the same name."""

    path: Path
    overwrite: bool

    @property
    def scratch(self) -> Path:
        return scratch_name(self.path)

    @abstractmethod
    def check(self) -> None:
        """Raise if publishing would replace anything but an earlier export, or that without `overwrite`."""

    @abstractmethod
    def publish(self, written: Path) -> Path:
        """Move the finished export out of the scratch folder, and return where it is now."""

    def _check_is_free(self, path: Path) -> None:
        if path.exists() and not self.overwrite:
            raise UserError(f"{path}: exists. Choose another --output, or pass --overwrite.")


@final
@dataclass(frozen=True)
class File(Destination):
    """A file, with whatever its format has written beside it."""

    def check(self) -> None:
        self._check_file(self.path)

    def publish(self, written: Path) -> Path:
        companions = [file for file in written.parent.iterdir() if file != written]
        for file in companions:
            self._check_file(self.path.with_name(file.name))
        for file in [*companions, written]:
            publish(file, self.path.with_name(file.name))
        return self.path

    def _check_file(self, path: Path) -> None:
        if path.is_dir():
            raise UserError(f"{path}: is a folder, which this format is not. Choose another --output.")
        self._check_is_free(path)


@final
@dataclass(frozen=True)
class Folder(Destination):
    """A folder that is replaced as a whole. An earlier export holds only `own_names`."""

    own_names: Collection[str]

    def check(self) -> None:
        names = _names_in(self.path)
        if names - set(self.own_names):
            raise _holds_other_files(self.path)
        if names:
            self._check_is_free(self.path)

    def publish(self, written: Path) -> Path:
        # No call replaces a folder at once, so the old one stays whole until the new one has its name.
        if self.path.exists():
            self.path.rename(written.with_name(f"{written.name}.old"))
        return written.rename(self.path)


@final
@dataclass(frozen=True)
class Versions(Destination):
    """A folder of numbered exports, each of which holds only `own_names`. With `overwrite`, the newest is replaced.

    The folder also has links to the entries of the newest version, so it can be loaded like a version.
    """

    own_names: Collection[str]

    @property
    def scratch(self) -> Path:
        return scratch_name(self.path / "version")  # inside, since the folder may be a mount point

    def check(self) -> None:
        names = {name for name in _names_in(self.path) if not name.startswith(".")}
        for name in names - set(self.own_names):
            version = self.path / name
            if not (is_version(name) and version.is_dir() and _names_in(version) <= set(self.own_names)):
                raise _holds_other_files(self.path)
        if any(not (self.path / name).is_symlink() for name in names & set(self.own_names)):
            self._check_is_free(self.path)  # an export without versions, whose files the links would replace

    def publish(self, written: Path) -> Path:
        earlier = self._versions()
        number = int(earlier[-1].name) + 1 if earlier else 1
        # Even a replacement gets a new number, since a running server does not load the same one again.
        while not _rename_unless_taken(written, version := self.path / str(number)):
            number += 1
        self._link_to(self._versions()[-1])
        if earlier and self.overwrite:
            earlier[-1].rename(written)
        return version

    def _versions(self) -> list[Path]:
        return sorted((one for one in self.path.iterdir() if is_version(one.name)), key=lambda one: int(one.name))

    def _link_to(self, version: Path) -> None:
        links = self.scratch / ".links"
        links.mkdir()
        try:
            for entry in version.iterdir():
                (links / entry.name).symlink_to(entry.relative_to(self.path))
        except OSError as error:
            log.warning(f"{self.path}: cannot hold links ({error.strerror}), so load the model from {version}.")
        for name in self.own_names:
            link, is_new = self.path / name, (links / name).is_symlink()
            if not (is_new and link.is_symlink()):
                remove(link)
            if is_new:
                (links / name).replace(link)


def is_version(name: str) -> bool:
    return name.isascii() and name.isdigit()


def _rename_unless_taken(folder: Path, path: Path) -> bool:
    """Rename `folder` to `path`. Return False if another export has taken that name."""
    try:
        folder.rename(path)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
            raise
        return False
    return True


def _names_in(folder: Path) -> set[str]:
    """Return the names in a folder that an export is to go to, or none if it does not exist yet."""
    if not folder.exists():
        return set()
    if not folder.is_dir():
        raise UserError(f"{folder}: is a file, which this format is not. Choose another --output.")
    if folder.name in ("", ".."):
        raise _holds_other_files(folder)
    return {entry.name for entry in folder.iterdir()}


def _holds_other_files(path: Path) -> UserError:
    return UserError(f"{path}: holds other files than an export in this format. Choose a new folder as --output.")


def remove(path: Path) -> None:
    """Delete a file, a link or a whole folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif path.is_symlink() or path.exists():
        path.unlink()
