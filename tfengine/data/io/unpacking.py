"""Read what may unpack to any size."""

from collections.abc import Iterator
from io import BufferedIOBase

from tfengine.errors import DataError
from tfengine.limits import UNPACKED_SIZE

_BLOCK = 1 << 24
_ORDINARY_RATIO = 20


def check_unpacked(place: str, size: int, stored: int) -> None:
    """A corpus may be of any size. It is the size far beyond what is stored that gives a bomb away."""
    if size > UNPACKED_SIZE.value and size > _ORDINARY_RATIO * stored:
        raise DataError(f"{place}: " + UNPACKED_SIZE.exceeded(f"takes {stored:,} bytes, but unpacks to"))


def blocks_of(path: str, stored: int, unpacked: BufferedIOBase) -> Iterator[bytes]:
    size = 0
    while block := unpacked.read(_BLOCK):
        size += len(block)
        check_unpacked(path, size, stored)
        yield block
