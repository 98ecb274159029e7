"""Read bytes, text or plain data from a file, however it was saved. Files are parsed, never executed."""

import ast
import codecs
import collections
import gzip
import io
import json
import os
import pickle
import pickletools
import re
import stat
import warnings
import zlib
from pathlib import Path

from tfengine.data.io.unpacking import blocks_of
from tfengine.errors import DataError
from tfengine.limits import LINE_LENGTH

GZIP_MARK = b"\x1f\x8b"
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_bytes(path: str) -> bytes:
    """Return a file's content, decompressed if it is gzipped."""
    try:
        if os.path.exists(path) and stat.S_ISCHR(os.stat(path).st_mode) and not os.path.samefile(path, os.devnull):
            raise DataError(f"{path}: is a device, which may never end. Name a file.")
        content = Path(path).read_bytes()
    except OSError as error:
        raise DataError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if not content.startswith(GZIP_MARK):
        return content
    try:
        with gzip.open(io.BytesIO(content)) as unpacked:
            return b"".join(blocks_of(path, len(content), unpacked))
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path}: the gzip data is damaged ({error}). Copy or write the file again.") from None


def read_text(path: str) -> str:
    """Return a file's text. See `read_bytes` and `decode_text`."""
    return decode_text(path, read_bytes(path))


def decode_text(place: str, content: bytes) -> str:
    """Decode UTF-8, or UTF-16 or UTF-32 with a byte-order mark, and normalise line breaks. `place` names the file."""
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise DataError(f"{place}: is a workbook or an archive, not text. Save a table as CSV, or unpack an archive.")
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if content.startswith(mark)), "utf-8")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = _normalize_line_breaks(content[: error.start].decode(encoding)).count("\n") + 1
        raise DataError(f"{place}:{line}: this is not {encoding.upper()} text. Save the file as UTF-8.") from None
    if "\0" in text:
        raise DataError(f"{place}: holds zero bytes, so it is binary or unmarked UTF-16. Save it as UTF-8 text.")
    # Files that were joined have a byte-order mark at each join, and DOS tools end a file with Ctrl-Z.
    return _normalize_line_breaks(text.replace("\ufeff", "").rstrip("\x1a"))


def check_line_lengths(place: str, text: str) -> None:
    """Raise a `DataError` if a line exceeds the limit on line length."""
    most, start = LINE_LENGTH.value, 0
    while len(text) - start > most:
        end = text.rfind("\n", start, start + most + 1)
        if end < 0:
            raise DataError(f"{place}:{text.count(chr(10), 0, start) + 1}: " + LINE_LENGTH.exceeded("this line has"))
        start = end + 1


def split_lines(place: str, text: str) -> list[str]:
    """Return the lines of a text, after checking their lengths."""
    check_line_lengths(place, text)
    return text.split("\n")


def stripped_lines(place: str, text: str) -> list[str]:
    """Split a file's text into stripped lines. Empty lines are kept, since they stand for empty texts."""
    return [line.strip() for line in split_lines(place, text.removesuffix("\n"))]


def _normalize_line_breaks(text: str) -> str:
    """Turn every line break into a line feed. In a text with line feeds, a lone carriage return becomes a space."""
    if "\r" not in text:
        return text
    if "\n" not in text:
        return text.replace("\r", "\n")
    return re.sub("\r+(\n|\\Z)", "\n", text).replace("\r", " ")


def parse_literal(place: str, text: str, example: str) -> object:
    """Parse a JSON value or a Python literal. An error message shows `example` as the expected form."""
    if not text.strip():
        raise DataError(f"{place}: is empty. Write the file again.")
    try:
        return json.loads(text)  # where it applies, it needs far less time and memory
    except (ValueError, RecursionError):
        pass
    try:
        return ast.literal_eval(f"({text}\n)")  # the brackets allow any indentation
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        place = f"{place}:{error.lineno}" if isinstance(error, SyntaxError) else place
        raise DataError(
            f"{place}: expected only {example}, with straight quotes, plain numbers and no code. "
            "Comments must begin with #."
        ) from None


def is_pickle(path: str) -> bool:
    return path.removesuffix(".gz").endswith(".pkl")


class _PlainUnpickler(pickle.Unpickler):
    """An unpickler that refuses every class and function but `OrderedDict`, so that a pickle cannot run code."""

    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("collections", "OrderedDict"):  # as many tools write their dicts
            return collections.OrderedDict
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def _refuse_pickle_bomb(content: bytes) -> None:
    """Raise if loading would exhaust memory or the stack.

    The unpickler allocates any frame size or memo index that a pickle names, and hashes tuples however deep they are.
    """
    tuples = 0
    with warnings.catch_warnings(action="ignore"):
        for opcode, argument, _ in pickletools.genops(content):
            if opcode.name in ("PUT", "LONG_BINPUT", "FRAME") and isinstance(argument, int) and argument > len(content):
                raise pickle.UnpicklingError("it claims more than it holds")
            if opcode.name.startswith("TUPLE") or not opcode.name.endswith(("PUT", "GET", "MEMOIZE", "DUP", "MARK")):
                tuples = tuples + 1 if opcode.name.startswith("TUPLE") else 0
            if tuples > 20:
                raise pickle.UnpicklingError("it is nested too deeply")


def read_pickle(path: str, remedy: str) -> object:
    """Load a pickle that holds only lists, dicts, strings and numbers. `remedy` ends the error for any other."""
    content = read_bytes(path)
    try:
        _refuse_pickle_bomb(content)
        return _PlainUnpickler(io.BytesIO(content), encoding="utf-8").load()
    except Exception as error:  # a damaged pickle raises errors of many kinds
        raise DataError(f"{path}: is no pickle of plain data ({error}). {remedy}") from None
