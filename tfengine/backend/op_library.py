"""Compile C++ ops of ours for the installed TensorFlow, once, and load them."""

import contextlib
import ctypes
import fcntl
import hashlib
import logging
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.files import cache_folder

log = logging.getLogger(__name__)
_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread")


@dataclass(frozen=True)
class OpLibrary:
    """All methods raise a `UserError` that says why the library is not available."""

    name: str
    """The start of its file name."""
    title: str
    """What the log calls it."""
    source: Path
    """The file to compile. The others in its folder are its headers."""
    flags: Sequence[str] = ()
    target: str = ""
    """What else the result depends on. Hosts that share a home folder may differ in their processors."""

    @property
    def path(self) -> Path:
        sources = [path.read_text() for path in sorted(self.source.parent.iterdir())]
        facts = [*sources, *_FLAGS, *self.flags, tf.version.VERSION, *platform.libc_ver(), self.target]
        return cache_folder() / f"{self.name}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}.so"

    def load(self) -> ctypes.CDLL:
        """Register its ops with TensorFlow, compiling it first if need be. Returns its C functions."""
        if not (path := self.path).exists():
            self.compile()
        try:
            tf.load_op_library(str(path))
            return ctypes.CDLL(str(path))
        except (tf.errors.OpError, OSError):
            raise UserError(f"{path} does not load. Remove it, or run tfengine build-kernels.") from None

    def compile(self, *, replace: bool = False) -> Path:
        """Ranks that share a home folder take turns, and the later ones find the library there.

        Without `replace`, an existing file stays: on NFS, a process that has loaded it would crash.
        """
        compiler, path = _compiler(), self.path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with _one_at_a_time(path), tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
                if path.exists() and not replace:
                    return path
                log.info(f"compiling {self.title} for this machine, once")
                scratch, options = Path(folder, path.name), [*_FLAGS, *self.flags, f"-I{tf.sysconfig.get_include()}"]
                _run(compiler, *options, str(self.source), "-o", str(scratch), *_link_flags(compiler, folder))
                with scratch.open("rb+") as file:
                    os.fsync(file.fileno())
                if replace or not path.exists():  # where locks are missing, another host may have been quicker
                    scratch.replace(path)
        except OSError as error:
            raise UserError(f"{path.parent} cannot be written ({error.strerror}). Set XDG_CACHE_HOME.") from None
        return path


@contextlib.contextmanager
def _one_at_a_time(path: Path) -> Iterator[None]:
    """This only saves work. Without a lock, each process still compiles in a folder of its own."""
    lock_path = path.with_name(f".{path.name}.lock")
    with lock_path.open("w") as lock:
        with contextlib.suppress(OSError):
            fcntl.lockf(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            lock_path.unlink(missing_ok=True)


def _compiler() -> list[str]:
    try:
        command = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    except ValueError:
        raise UserError("CXX is no command, as a quote in it is left open. Correct it.") from None
    if not shutil.which(command[0]):
        raise UserError(f'there is no C++ compiler "{command[0]}". Install g++, or set CXX.')
    return command


def _link_flags(compiler: list[str], folder: str) -> list[str]:
    """Reading TensorFlow's library takes the linker far longer than all else. An empty one of its name will do."""
    if platform.system() != "Linux":
        return tf.sysconfig.get_link_flags()
    name, stand_in = f"libtensorflow_framework.so.{tf.version.VERSION.partition('.')[0]}", f"{folder}/stand-in.so"
    _run(compiler, "-shared", "-xc++", os.devnull, f"-Wl,-soname,{name}", "-o", stand_in)
    return ["-Wl,--no-as-needed", stand_in]


def _run(compiler: list[str], *arguments: str) -> None:
    if (done := subprocess.run([*compiler, *arguments], capture_output=True, text=True, errors="replace")).returncode:
        lines = [line for line in done.stderr.splitlines() if "error" in line] or done.stderr.splitlines()
        raise UserError(f"{compiler[0]} failed: {' '.join(lines[:1])[:300]}. Set CXX to a compiler for C++17.")
