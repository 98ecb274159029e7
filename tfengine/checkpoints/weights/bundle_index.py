"""The names and shapes in a TensorFlow checkpoint, read without TensorFlow.

The .index file is a LevelDB table without compression. Its values are protocol buffers, whose field 2 is the shape.
"""

from collections.abc import Iterator
from pathlib import Path

from tfengine.errors import CheckpointError

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48


def stored_shapes(prefix: str) -> dict[str, tuple[int, ...]]:
    """Return the shape of each array in the bundle `prefix`, by name."""
    try:
        table = Path(f"{prefix}.index").read_bytes()
        if not table.endswith(_MAGIC):
            raise ValueError("no table")
        footer = _ByteReader(table[-_FOOTER_BYTES:])
        footer.varint()  # skip the offset and the size of a block that TensorFlow leaves empty
        footer.varint()
        entries = [entry for _, place in _read_block(table, footer) for entry in _read_block(table, _ByteReader(place))]
        # The header has an empty key. A partitioned variable has one entry as a whole, and a binary key for each part.
        return {name.decode(): _read_shape(value) for name, value in entries if name and name[0]}
    except (OSError, ValueError, IndexError) as error:
        raise damaged_error(prefix) from error


def damaged_error(prefix: str) -> CheckpointError:
    return CheckpointError(
        f"{prefix}: the checkpoint is damaged or incomplete. Restore its .index and .data files, "
        "or move them away to use an earlier epoch."
    )


class _ByteReader:
    """Reads bytes and varints from a buffer. It is true while any bytes are left."""

    def __init__(self, content: bytes) -> None:
        self._content, self._place = content, 0

    def __bool__(self) -> bool:
        return self._place < len(self._content)

    def take(self, count: int) -> bytes:
        if self._place + count > len(self._content):
            raise ValueError("cut off")
        self._place += count
        return self._content[self._place - count : self._place]

    def varint(self) -> int:
        """Read an integer that is stored in seven bits per byte, the lowest first."""
        value = 0
        for shift in range(0, 70, 7):
            (byte,) = self.take(1)
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError("no number")


def _read_block(table: bytes, place: _ByteReader) -> Iterator[tuple[bytes, bytes]]:
    """Yield the keys and values of the block whose offset and size `place` reads next.

    Each key is stored without the prefix that it shares with the key before.
    """
    offset, size = place.varint(), place.varint()
    if table[offset + size]:
        raise ValueError("compressed")
    block = table[offset : offset + size]
    entries, key = _ByteReader(block[: -4 * (int.from_bytes(block[-4:], "little") + 1)]), b""
    while entries:
        shared, own, value_size = entries.varint(), entries.varint(), entries.varint()
        key = key[:shared] + entries.take(own)
        yield key, entries.take(value_size)


def _read_fields(message: bytes, wanted: int) -> Iterator[int | bytes]:
    """Yield the values of the field number `wanted` in a protocol buffer."""
    content = _ByteReader(message)
    while content:
        number, wire_type = divmod(content.varint(), 8)
        value: int | bytes
        if wire_type == 0:
            value = content.varint()
        elif wire_type == 2:
            value = content.take(content.varint())
        else:
            value = content.take(8 if wire_type == 1 else 4)
        if number == wanted:
            yield value


def _read_shape(entry: bytes) -> tuple[int, ...]:
    axes = [axis for shape in _read_fields(entry, 2) if isinstance(shape, bytes) for axis in _read_fields(shape, 2)]
    sizes = [next(_read_fields(axis, 1), 0) for axis in axes if isinstance(axis, bytes)]
    return tuple(size for size in sizes if isinstance(size, int))
