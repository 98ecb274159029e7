"""Show users' text, and line it up in a terminal."""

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
    """In a terminal's columns."""
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def format_table(rows: Sequence[Sequence[str]], *, right: Container[int]) -> list[str]:
    """The columns whose numbers are in `right` are flush right."""
    widths = [max(map(display_width, column)) for column in zip(*rows, strict=True)]

    def filled(at: int, cell: str) -> str:
        gap = " " * (widths[at] - display_width(cell))
        return gap + cell if at in right else cell + gap

    return ["  ".join(filled(at, cell) for at, cell in enumerate(row)).rstrip() for row in rows]
