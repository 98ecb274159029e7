"""Scalars in the format of TensorBoard's event files: protocol buffers, each between its length and a checksum.

TensorFlow's own writer needs the package tensorboard and a session call for each value, and cannot remove events.
"""

import functools
import struct

from tfengine.monitoring.metrics_file import MetricRecord

_FLOAT32_MAX = 3.4e38


def file_header(time: float) -> bytes:
    """Return the first two events: the format's version, and a restart that makes TensorBoard drop earlier files."""
    return _frame_record(_event(time, 0, _field(3, b"brain.Event:2"))) + _frame_record(
        _event(time, 0, _field(7, b"\x08\x01"))
    )


def event_of(record: MetricRecord) -> bytes:
    """Encode a record as one event, with a scalar "<span>/<name>" for each value."""
    values = b"".join(
        _field(1, _field(1, f"{record.span}/{name}".encode()) + b"\x15" + _float32(value))
        for name, value in record.figures.items()
    )
    return _frame_record(_event(record.time, record.step, _field(5, values)))


def split_events(content: bytes) -> list[bytes]:
    """Return the complete events of a file, without its header."""
    events, start = [], 0
    while (end := start + 16 + int.from_bytes(content[start : start + 8], "little")) <= len(content):
        events.append(content[start:end])
        start = end
    return events[2:]


def _event(time: float, step: int, content: bytes) -> bytes:
    return b"\x09" + struct.pack("<d", time) + b"\x10" + _varint(step) + content


def _float32(value: float) -> bytes:
    return struct.pack("<f", value * float("inf") if abs(value) > _FLOAT32_MAX else value)


def _field(number: int, content: bytes) -> bytes:
    """Encode a length-delimited field of a protocol buffer."""
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def _frame_record(event: bytes) -> bytes:
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


def _checksum(content: bytes) -> bytes:
    """Return the masked CRC-32C that the format requires."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in content:
        crc = table[(crc ^ byte) & 255] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@functools.cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [entry >> 1 ^ 0x82F63B78 * (entry & 1) for entry in table]
    return table
