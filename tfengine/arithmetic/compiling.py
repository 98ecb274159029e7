"""Compile the kernels for this processor and this TensorFlow, once, and load them."""

import contextlib
import ctypes
import functools
import hashlib
import logging
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.files import atomic_path, cache_folder

log = logging.getLogger(__name__)
_SOURCES = Path(__file__).parent / "kernels"
_FLAGS = "-std=c++17 -O2 -ffp-contract=fast -shared -fPIC -fvisibility=hidden -pthread"


def library_path() -> Path:
    """Hosts that share a home folder may differ in their processors, so these are part of the name."""
    sources = [path.read_text() for path in sorted(_SOURCES.iterdir())]
    facts = [*sources, _FLAGS, tf.version.VERSION, *platform.libc_ver(), _processor()]
    return cache_folder() / f"kernels-{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}.so"


def compile_kernels() -> Path:
    compiler = _compiler()
    for_processor = "-mcpu=native" if platform.machine() in ("aarch64", "arm64") else "-march=native"
    path, source = library_path(), str(_SOURCES / "ops.cc")
    try:
        with atomic_path(path) as scratch, tempfile.TemporaryDirectory() as folder:
            options = [*_FLAGS.split(), for_processor, f"-I{tf.sysconfig.get_include()}"]
            _run(compiler, *options, source, "-o", str(scratch), *_link_flags(compiler, folder))
    except OSError as error:
        raise UserError(f"{path.parent} cannot be written ({error.strerror}). Set XDG_CACHE_HOME.") from None
    return path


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


def load_kernels(threads: int) -> None:
    """Raises a `UserError` that says why they are not available."""
    library = _library()
    if isinstance(library, str):
        raise UserError(library)
    library.tfengine_use_threads(threads)


@functools.cache
def _library() -> ctypes.CDLL | str:
    try:
        if not (path := library_path()).exists():
            log.info("compiling the kernels for this machine, once")
            compile_kernels()
        tf.load_op_library(str(path))
        return ctypes.CDLL(str(path))
    except UserError as error:
        return str(error)
    except (tf.errors.OpError, OSError):
        return f"{path} does not load. Run tfengine build-kernels."


def _processor() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"^(flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text(), re.M):
            return found[0]
    return platform.node()
