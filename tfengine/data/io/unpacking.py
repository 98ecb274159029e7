"""Guard against decompression bombs: small files that unpack to a huge size."""

from collections.abc import Iterator
from io import BufferedIOBase

from tfengine.errors import DataError
from tfengine.limits import UNPACKED_SIZE

_BLOCK = 1 << 24
_ORDINARY_RATIO = 20


def check_unpacked(place: str, size: int, stored: int) -> None:
    """Raise a `DataError` if `size` exceeds the limit and is also far more than the `stored` bytes.

    A large corpus is fine. Only the ratio tells a decompression bomb apart.
    """
    if size > UNPACKED_SIZE.value and size > _ORDINARY_RATIO * stored:
        raise DataError(f"{place}: " + UNPACKED_SIZE.exceeded(f"takes {stored:,} bytes, but unpacks to"))


def blocks_of(path: str, stored: int, unpacked: BufferedIOBase) -> Iterator[bytes]:
    """Yield the blocks of a decompressed stream, and check the total size after each."""
    size = 0
    while block := unpacked.read(_BLOCK):
        size += len(block)
        check_unpacked(path, size, stored)
        yield block
