"""Compile tfengine's C++ ops for the installed TensorFlow, cache the result, and load it."""

import contextlib
import ctypes
import fcntl
import hashlib
import logging
import os
import platform
import re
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
    """A shared library of TensorFlow ops. Its methods raise a `UserError` that says why it is not available."""

    name: str
    """The prefix of the library's file name."""
    title: str
    """The library's name in the log."""
    source: Path
    """The file to compile. The others in its folder are its headers."""
    flags: Sequence[str] = ()
    target: str = ""
    """The processor or other target. It is part of the cache key, since different hosts may share a home folder."""

    @property
    def path(self) -> Path:
        """The library's file in the cache. Its name depends on the sources, the flags and the TensorFlow version.

        Flags in CXX count too. The compiler's name does not, so that a host without it finds what another has compiled.
        """
        sources = [path.read_text() for path in sorted(self.source.parent.iterdir())]
        flags = [*_FLAGS, *self.flags, *re.findall(r"\s(-.*)", os.environ.get("CXX", "").strip())]
        cache_key = [*sources, *flags, tf.version.VERSION, *platform.libc_ver(), self.target]
        return cache_folder() / f"{self.name}-{hashlib.sha256(repr(cache_key).encode()).hexdigest()[:16]}.so"

    def load(self) -> ctypes.CDLL:
        """Register the ops with TensorFlow, after compiling them if necessary. Returns the library's C functions."""
        if not (path := self.path).exists():
            self.compile()
        try:
            tf.load_op_library(str(path))
            return ctypes.CDLL(str(path))
        except (tf.errors.OpError, OSError):
            raise UserError(f"{path} does not load. Remove it, or run tfengine build-kernels.") from None

    def compile(self, *, replace: bool = False) -> Path:
        """Compile the library into the cache, and return its path. Ranks that share the cache compile it once.

        Without `replace`, an existing file is kept: on NFS, replacing it would crash a process that has loaded it.
        """
        compiler, path = find_compiler(), self.path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with _compile_lock(path), tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
                if path.exists() and not replace:
                    return path
                log.info(f"compiling {self.title} for this machine, once")
                scratch, options = Path(folder, path.name), [*_FLAGS, *self.flags, f"-I{tf.sysconfig.get_include()}"]
                _run_compiler(compiler, *options, str(self.source), "-o", str(scratch), *_link_flags(compiler, folder))
                with scratch.open("rb+") as file:
                    os.fsync(file.fileno())
                if replace or not path.exists():  # where locks are missing, another host may have been quicker
                    scratch.replace(path)
        except OSError as error:
            raise UserError(f"{path.parent} cannot be written ({error.strerror}). Set XDG_CACHE_HOME.") from None
        return path


@contextlib.contextmanager
def _compile_lock(path: Path) -> Iterator[None]:
    """Let one process compile at a time. This only saves work, since each compiles in a folder of its own."""
    lock_path = path.with_name(f".{path.name}.lock")
    with lock_path.open("w") as lock:
        with contextlib.suppress(OSError):
            fcntl.lockf(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            lock_path.unlink(missing_ok=True)


def find_compiler() -> list[str]:
    """Return the command of the C++ compiler, from CXX or else `c++`. Raises a `UserError` if there is none."""
    try:
        command = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    except ValueError:
        raise UserError("CXX has an unclosed quote. Correct it.") from None
    if not shutil.which(command[0]):
        raise UserError(f'there is no C++ compiler "{command[0]}". Install g++, or set CXX.')
    return command


def _link_flags(compiler: list[str], folder: str) -> list[str]:
    """Return the flags that link against TensorFlow.

    Reading TensorFlow's library takes the linker longer than the whole compilation, so on Linux an empty library with
    the same name stands in for it.
    """
    if platform.system() != "Linux":
        return tf.sysconfig.get_link_flags()
    name, stand_in = f"libtensorflow_framework.so.{tf.version.VERSION.partition('.')[0]}", f"{folder}/stand-in.so"
    _run_compiler(compiler, "-shared", "-xc++", os.devnull, f"-Wl,-soname,{name}", "-o", stand_in)
    return ["-Wl,--no-as-needed", stand_in]


def _run_compiler(compiler: list[str], *arguments: str) -> None:
    done = subprocess.run([*compiler, *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        lines = [line for line in done.stderr.splitlines() if "error" in line] or done.stderr.splitlines()
        raise UserError(f"{compiler[0]} failed: {' '.join(lines[:1])[:300]}. Set CXX to a compiler for C++17.")
