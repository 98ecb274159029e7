"""The lines of a text corpus, which may be far larger than memory."""

import codecs
import functools
import gzip
import mmap
import os
import tempfile
import zlib
from contextlib import ExitStack, suppress
from typing import IO, Any

import numpy as np

from tfengine.data.corpora.bliss import is_bliss, transcripts
from tfengine.data.file_content import GZIP_MARK, decode_text, read_bytes
from tfengine.data.ragged import Array
from tfengine.data.unpacking import blocks_of
from tfengine.errors import DataError
from tfengine.limits import LINE_LENGTH

_BLOCK = 2**24


class _EmptyError(Exception):
    """A file of no size cannot be mapped."""


class TextLines:
    """Keeps 16 bytes for each line. The text is mapped from its file, or from a nameless copy in plain UTF-8."""

    def __init__(self, path: str) -> None:
        self.path = path
        content = np.frombuffer(self._content, np.uint8)
        blocks = range(0, len(content), _BLOCK)
        ends = np.concatenate([at + np.flatnonzero(content[at : at + _BLOCK] == ord("\n")) for at in blocks])
        if content[-1] != ord("\n"):
            ends = np.append(ends, len(content))
        self._starts = np.append(0, ends[:-1] + 1)
        self.sizes: Array = ends - self._starts
        """In bytes, without the line break."""
        if self.sizes.max() > LINE_LENGTH.value:
            raise DataError(f"{path}:{self.sizes.argmax() + 1}: " + LINE_LENGTH.exceeded("this line has"))
        while (has_return := (self.sizes > 0) & (content[self._starts + self.sizes - 1] == ord("\r"))).any():
            self.sizes -= has_return

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> str:
        return self._bytes(index).decode().strip()

    def _bytes(self, index: int) -> bytes:
        start = self._starts[index]
        return self._content[start : start + self.sizes[index]]

    def stripped_sizes(self) -> Array:
        """`sizes` without the white space around each line."""
        content, sizes = np.frombuffer(self._content, np.uint8), self.sizes.copy()
        edges = np.minimum(content[self._starts], content[self._starts + sizes - 1])
        for index in np.flatnonzero((edges <= ord(" ")) & (sizes > 0)).tolist():
            sizes[index] = len(self._bytes(index).strip())
        return sizes

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_content"}

    @functools.cached_property
    def _content(self) -> mmap.mmap:
        # Any trouble leads to decode_text, which mends the text or says what is wrong.
        with suppress(OSError, EOFError, UnicodeError, _EmptyError, zlib.error), ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(open(self.path, "rb"))
            if os.pread(file.fileno(), 2, 0) == GZIP_MARK:
                packed, file = gzip.GzipFile(fileobj=file), stack.enter_context(tempfile.TemporaryFile())
                file.writelines(blocks_of(self.path, os.path.getsize(self.path), packed))
            if _is_plain(content := _mapped(file)):
                return content
        stored = read_bytes(self.path)
        if is_bliss(stored):
            text = "".join(f"{line}\n" for line in transcripts(self.path, stored))
        else:
            text = decode_text(self.path, stored)
        if not text:
            raise DataError(f"{self.path}: is empty. Write one sequence on each line.")
        with tempfile.TemporaryFile() as copy:
            copy.write(text.encode())
            return _mapped(copy)


def _mapped(file: IO[bytes]) -> mmap.mmap:
    file.flush()
    if not os.fstat(file.fileno()).st_size:
        raise _EmptyError
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _is_plain(content: mmap.mmap) -> bool:
    """Raises a UnicodeError if it is not UTF-8."""
    blocks = (content[at : at + _BLOCK] for at in range(0, len(content), _BLOCK))
    if any("\ufeff" in text or "\0" in text for text in codecs.iterdecode(blocks, "utf-8")):
        return False
    return content.find(b"\n") >= 0 and content[-1:] != b"\x1a" and not is_bliss(content)
