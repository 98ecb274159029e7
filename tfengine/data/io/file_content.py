"""Get bytes, text or plain data out of a file, however it was saved. Files are parsed, never executed."""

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
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_bytes(path: str) -> bytes:
    """A file's content, unpacked if it is gzipped."""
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
    return decode_text(path, read_bytes(path))


def decode_text(place: str, content: bytes) -> str:
    """UTF-8 text, or UTF-16 or UTF-32 with a byte-order mark. Every line break becomes a line feed."""
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise DataError(f"{place}: is a workbook or an archive, not text. Save a table as CSV, or unpack an archive.")
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), "utf-8")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = _with_line_feeds(content[: error.start].decode(encoding)).count("\n") + 1
        raise DataError(f"{place}:{line}: this is not {encoding.upper()} text. Save the file as UTF-8.") from None
    if "\0" in text:
        raise DataError(f"{place}: holds zero bytes, so it is binary or unmarked UTF-16. Save it as UTF-8 text.")
    # Files that were joined have a mark at each seam, and DOS tools end a file with Ctrl-Z.
    return _with_line_feeds(text.replace("\ufeff", "").rstrip("\x1a"))


def check_line_lengths(place: str, text: str) -> None:
    """For formats with one record on each line."""
    most, start = LINE_LENGTH.value, 0
    while len(text) - start > most:
        if (end := text.rfind("\n", start, start + most + 1)) < 0:
            raise DataError(f"{place}:{text.count(chr(10), 0, start) + 1}: " + LINE_LENGTH.exceeded("this line has"))
        start = end + 1


def split_lines(place: str, text: str) -> list[str]:
    check_line_lengths(place, text)
    return text.split("\n")


def _with_line_feeds(text: str) -> str:
    """Where line feeds end the lines, a carriage return within one is white space."""
    if "\r" not in text:
        return text
    return re.sub("\r+(\n|\\Z)", "\n", text).replace("\r", " ") if "\n" in text else text.replace("\r", "\n")


def parse_literal(place: str, text: str, example: str) -> object:
    """A JSON or Python value. `example` shows in a message what the text should be like."""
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
    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("collections", "OrderedDict"):  # as many tools write their dicts
            return collections.OrderedDict
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def _check_claims(content: bytes) -> None:
    """The loader allocates whatever size or memo place a pickle names, and hashes tuples however deep they are."""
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
    """Lists, dicts, strings and numbers alone."""
    content = read_bytes(path)
    try:
        _check_claims(content)
        return _PlainUnpickler(io.BytesIO(content), encoding="utf-8").load()
    except Exception as error:  # a damaged pickle raises errors of many kinds
        raise DataError(f"{path}: is no pickle of plain data ({error}). {remedy}") from None
