"""Escape users' text for printing, and align it in columns."""

import re
import unicodedata
from collections.abc import Container, Sequence
from typing import TextIO


def escape_for_stream(text: str, stream: TextIO) -> str:
    """Escape the characters that the stream's encoding lacks, so that printing them cannot fail."""
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def escape_controls(text: str) -> str:
    """Escape the control codes that a terminal would obey, and the characters that XML forbids."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", lambda c: f"\\u{ord(c[0]):04x}", text)


def display_width(text: str) -> int:
    """Return the number of terminal columns that a text takes. East Asian characters take two, combining marks none."""
    width = 0
    for character in text:
        if not unicodedata.combining(character):
            width += 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
    return width


def format_table(rows: Sequence[Sequence[str]], *, right: Container[int]) -> list[str]:
    """Return the rows as lines with aligned columns. The columns whose indices are in `right` are right-aligned."""
    widths = [max(map(display_width, column)) for column in zip(*rows, strict=True)]

    def pad(column_index: int, cell: str) -> str:
        padding = " " * (widths[column_index] - display_width(cell))
        return padding + cell if column_index in right else cell + padding

    return ["  ".join(pad(column_index, cell) for column_index, cell in enumerate(row)).rstrip() for row in rows]
