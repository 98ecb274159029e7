"""Compile the kernels as a training does, with the warning flags in the arguments, and leave the library in the cache.

Warnings do not change the code, so the tests need not compile it again.
"""

import dataclasses
import sys

from tfengine.arithmetic.compiling import kernel_library
from tfengine.errors import UserError


def main() -> None:
    library = kernel_library()
    with_warnings = dataclasses.replace(library, flags=(*library.flags, *sys.argv[1:]))
    try:
        compiled = with_warnings.compile(replace=True)
    except UserError as error:
        sys.exit(f"error: {error}")
    if library.path.exists():  # a running job may have loaded it
        compiled.unlink()
    else:
        compiled.rename(library.path)


if __name__ == "__main__":
    main()
