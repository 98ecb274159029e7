"""The lines of a text corpus, which may be far larger than memory."""

import codecs
import functools
import gzip
import os
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any

import numpy as np

from tfengine.data.corpora.text.bliss import is_bliss, transcripts
from tfengine.data.io.file_content import GZIP_MARK, decode_text, read_bytes
from tfengine.data.io.file_stamp import FileStamp
from tfengine.data.io.unpacking import blocks_of
from tfengine.data.ragged import Array
from tfengine.errors import DataError
from tfengine.limits import LINE_LENGTH

_BLOCK = 2**24


class TextLines:
    """Gives the lines of a text file by number, with an index of 16 bytes for each line in memory.

    The text is read from its file, or from a temporary copy in plain UTF-8. The file is not mapped, since a process
    dies of SIGBUS if its mapped file is truncated.
    """

    def __init__(self, path: str) -> None:
        self.path, self._stamp = path, FileStamp.if_readable(path)
        starts, sizes, stripped = zip(*self._index_blocks(), strict=True)
        self._starts = np.concatenate(starts)
        size_type = np.int32 if LINE_LENGTH.value < 2**31 else np.int64
        self.sizes: Array = np.concatenate(sizes, dtype=size_type)
        """In bytes, without the line break."""
        self._stripped_sizes = np.concatenate(stripped, dtype=size_type)

    def _index_blocks(self) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the starts, sizes and stripped sizes of the lines, a block of whole lines at a time."""
        offset, count, rest = 0, 0, b""
        while True:
            block = self._read(offset + len(rest), _BLOCK)
            text = rest + block
            if not text:
                return
            content = np.frombuffer(text, np.uint8)
            ends = np.append(np.flatnonzero(content == ord("\n")), len(text))
            starts = np.append(0, ends[:-1] + 1)
            sizes = ends - starts
            if sizes.max() > LINE_LENGTH.value:
                raise DataError(f"{self.path}:{count + sizes.argmax() + 1}: " + LINE_LENGTH.exceeded("this line has"))
            rest = text[starts[-1] :] if block else b""
            if block:  # the last line may continue in the next block
                starts, sizes = starts[:-1], sizes[:-1]
            while (has_return := (sizes > 0) & (content[starts + sizes - 1] == ord("\r"))).any():
                sizes[has_return] -= 1
            stripped, edges = sizes.copy(), np.minimum(content[starts], content[starts + sizes - 1])
            for line in np.flatnonzero((edges <= ord(" ")) & (sizes > 0)).tolist():
                stripped[line] = len(text[starts[line] : starts[line] + sizes[line]].strip())
            yield offset + starts, sizes, stripped
            offset, count = offset + len(text) - len(rest), count + len(starts)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> str:
        return self._read(self._starts.item(index), self.sizes.item(index)).decode().strip().replace("\r", " ")

    def stripped_sizes(self) -> Array:
        """Return `sizes` without the white space around each line."""
        return self._stripped_sizes

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_opened"}

    def _read(self, offset: int, size: int) -> bytes:
        descriptor, is_copy = self._opened
        content = _read_at(descriptor, size, offset)
        if self._stamp and not is_copy:
            self._stamp.check(descriptor)
        return content

    @functools.cached_property
    def _opened(self) -> tuple[int, bool]:
        """The descriptor of the plain text, and whether that is a copy."""
        with ExitStack() as stack:
            try:
                file, is_copy = self._plain_text(stack)
            finally:
                if self._stamp:
                    self._stamp.check(self.path)
            descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, descriptor)
        return descriptor, is_copy

    def _plain_text(self, stack: ExitStack) -> tuple[IO[bytes], bool]:
        """Open the text as plain UTF-8, converting it if necessary. Also returns whether that is a copy."""
        # After any error, fall through to decode_text, which converts the text or says what is wrong.
        with suppress(OSError, EOFError, UnicodeError, zlib.error):
            file: IO[bytes] = stack.enter_context(open(self.path, "rb"))  # noqa: SIM115
            if is_packed := _read_at(file.fileno(), 2, 0) == GZIP_MARK:
                file.seek(0)
                packed, file = gzip.GzipFile(fileobj=file), stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                file.writelines(blocks_of(self.path, os.path.getsize(self.path), packed))
                file.flush()
            if _is_plain(file):
                return file, is_packed
        stored = read_bytes(self.path)
        if is_bliss(stored):
            text = "".join(f"{line}\n" for line in transcripts(self.path, stored))
        else:
            text = decode_text(self.path, stored)
        if not text:
            raise DataError(f"{self.path}: is empty. Write one sequence on each line.")
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        copy.write(text.encode())
        copy.flush()
        return copy, True


def _seek_and_read(descriptor: int, size: int, offset: int) -> bytes:
    """Replace `os.pread` on systems that lack it. They have no fork either, so the file position is not shared."""
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, size)


_read_at = getattr(os, "pread", _seek_and_read)


def _is_plain(file: IO[bytes]) -> bool:
    """Return whether the file can be read in place. Raises a `UnicodeError` if it is not UTF-8."""
    if is_bliss(_read_at(file.fileno(), _BLOCK, 0)):
        return False
    file.seek(0)
    has_line_feed, end = False, ""
    for text in codecs.iterdecode(iter(lambda: file.read(_BLOCK), b""), "utf-8"):
        if "\ufeff" in text or "\0" in text:
            return False
        has_line_feed, end = has_line_feed or "\n" in text, text[-1:]
    return has_line_feed and end != "\x1a"
