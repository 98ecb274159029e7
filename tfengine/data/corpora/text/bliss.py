"""The transcripts of a corpus in Bliss, RASR's XML format."""

import re
from xml.etree import ElementTree

from tfengine.data.io.file_content import decode_text
from tfengine.errors import DataError

_START = re.compile(rb"[^<\w]*(<\?xml\s|<!--.*?-->\s*<|<!DOCTYPE corpus|<corpus[\s>])", re.DOTALL)


def is_bliss(content: bytes) -> bool:
    """Return whether a file's content is Bliss XML. Zero bytes are dropped first, so that any encoding matches."""
    start = content[:16384].replace(b"\0", b"")
    return bool(_START.match(start) and re.search(rb"<(\w+:)?corpus[\s>]", start))


def transcripts(path: str, content: bytes) -> list[str]:
    """Return the text of each segment of a Bliss corpus."""
    source: str | bytes
    try:
        source = decode_text(path, content)  # editors change the encoding, but not its declaration
    except DataError:
        source = content
    try:
        corpus = ElementTree.fromstring(source.strip() if isinstance(source, str) else source)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DataError(f"{path}: the XML cannot be read ({error}). Correct it, and save it as UTF-8.") from None
    if corpus.find(".//{*}include") is not None:
        raise DataError(f'{path}: <include> is not supported. List those files in "corpus_file" instead.')
    found = (segment.find("{*}orth") for segment in corpus.iterfind(".//{*}segment"))
    return ["" if orth is None else " ".join("".join(orth.itertext()).split()) for orth in found]
