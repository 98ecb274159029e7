"""The library of CPU kernels: compiled for this processor, and loaded once."""

import contextlib
import ctypes
import functools
import platform
import re
from pathlib import Path

from tfengine.backend.op_library import OpLibrary
from tfengine.errors import UserError


def kernel_library() -> OpLibrary:
    for_processor = "-mcpu=native" if platform.machine() in ("aarch64", "arm64") else "-march=native"
    source = Path(__file__).parent / "kernels" / "ops.cc"
    return OpLibrary("kernels", "the kernels", source, ("-O2", "-ffp-contract=fast", for_processor), _processor())


def load_kernels(threads: int) -> None:
    """Raises a `UserError` that says why they are not available."""
    library = _library()
    if isinstance(library, str):
        raise UserError(library)
    library.tfengine_use_threads(threads)


@functools.cache
def _library() -> ctypes.CDLL | str:
    try:
        return kernel_library().load()
    except UserError as error:
        return str(error)


def _processor() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"^(flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text(), re.M):
            return found[0]
    return platform.node()
