"""One change to Horovod's source."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from tfengine.errors import UserError

ADDED = Path(__file__).with_name("added")


class Patch(ABC):
    @abstractmethod
    def apply(self, source: Path) -> None: ...

    @abstractmethod
    def content(self) -> bytes:
        """Return all that determines the patch's effect, for the fingerprint."""


@dataclass(frozen=True)
class Replace(Patch):
    """Put `text` in the place of `anchor`, which the file has exactly `count` times. In `text`, `@@` is the anchor."""

    path: str
    anchor: str
    text: str
    count: int = 1

    def apply(self, source: Path) -> None:
        file = source / self.path
        content = file.read_text(encoding="utf-8") if file.is_file() else ""
        if (found := content.count(self.anchor)) != self.count:
            raise UserError(
                f"cannot patch Horovod: {self.path} has {self.anchor!r} {found} times, not {self.count}. "
                "Reinstall tfengine."
            )
        file.write_text(content.replace(self.anchor, self.text.replace("@@", self.anchor)), encoding="utf-8")

    def content(self) -> bytes:
        return repr(self).encode()


@dataclass(frozen=True)
class Add(Patch):
    """Copy our file `added/<name>` to `path`, over any that is there."""

    name: str
    path: str

    def apply(self, source: Path) -> None:
        (source / self.path).parent.mkdir(exist_ok=True)
        (source / self.path).write_bytes((ADDED / self.name).read_bytes())

    def content(self) -> bytes:
        return repr(self).encode() + (ADDED / self.name).read_bytes()


def add_module(name: str) -> Add:
    """Make `added/<name>.py` the module `horovod.runner.added.<name>`."""
    return Add(f"{name}.py", f"horovod/runner/added/{name}.py")


def import_module(path: str, name: str, before: str) -> Replace:
    """Return a patch that makes the file `path` import our module `name`, above the text `before`."""
    return Replace(path, before, f"from horovod.runner.added import {name}\n@@")
