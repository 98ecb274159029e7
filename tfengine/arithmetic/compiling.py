"""Compile the CPU kernels for this processor, and load them once for each process."""

import contextlib
import ctypes
import functools
import platform
import re
from pathlib import Path

from tfengine.backend.op_library import OpLibrary
from tfengine.errors import UserError


def kernel_library() -> OpLibrary:
    """Return the source and the compiler flags of the kernels."""
    for_processor = "-mcpu=native" if platform.machine() in ("aarch64", "arm64") else "-march=native"
    source = Path(__file__).parent / "kernels" / "ops.cc"
    return OpLibrary("kernels", "the kernels", source, ("-O2", "-ffp-contract=fast", for_processor), _processor())


def load_kernels(threads: int) -> None:
    """Load the kernels and set their number of threads. If they are not available, a `UserError` says why."""
    library = _library()
    if isinstance(library, str):
        raise UserError(library)
    library.tfengine_use_threads(threads)


def has_bfloat16() -> bool:
    """Return whether the loaded kernels use instructions for bfloat16."""
    library = _library()
    return not isinstance(library, str) and bool(library.tfengine_has_bfloat16())


@functools.cache
def _library() -> ctypes.CDLL | str:
    """Return the loaded library or the error message, so that a failed compilation is cached too."""
    try:
        return kernel_library().load()
    except UserError as error:
        return str(error)


def _processor() -> str:
    """Identify the processor by its instruction sets or, where they cannot be read, by the host name."""
    with contextlib.suppress(OSError):
        if found := re.search(r"^(flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text(), re.M):
            return found[0]
    return platform.node()
