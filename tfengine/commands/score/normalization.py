"""Bring hypotheses and references into one form: words, without subword marks and end labels."""

import re
import unicodedata
from collections.abc import Sequence

from tfengine.data.corpora.detokenizer import Detokenizer

_WORD_START = "\u2581"  # SentencePiece's mark
_BYTE_PIECES = re.compile("(?:<0x[0-9A-F]{2}>)+")
_SENTENCE_MARKS = re.compile(r"^<[sS]> ?| ?</[sS]>$")


def normalized(
    texts: Sequence[str], detokenizer: Detokenizer, *, lowercase: bool, merge_pieces: bool | None
) -> list[str]:
    """The texts of one file. With `merge_pieces=None`, pieces are merged if the file has their marks."""
    texts = [_without_special_labels(" ".join(text.split()), detokenizer) for text in texts]
    if merge_pieces is not False:
        # A single line with the mark may be plain text, and would lose its spaces.
        is_in_pieces = 2 * sum(_WORD_START in text for text in texts) > sum(map(bool, texts))
        texts = [
            _merged(text, detokenizer, sentence_pieces=is_in_pieces or bool(merge_pieces and _WORD_START in text))
            for text in texts
        ]
    texts = [unicodedata.normalize("NFC", text.lower() if lowercase else text) for text in texts]
    return [" ".join(text.split()) for text in texts]


def _without_special_labels(text: str, detokenizer: Detokenizer) -> str:
    """A text may spell out a start or end label, and so may a search with `include_eos`."""
    vocabulary = detokenizer.vocabulary
    if vocabulary and (silent := {vocabulary.labels[index] for index in vocabulary.special_ids if index is not None}):
        text = " ".join(word for word in text.split() if word not in silent)
    for label in detokenizer.end_labels:
        name = Detokenizer(vocabulary).pieces([label])
        gap = " " * (not vocabulary or " " in vocabulary.join([name, name])) if name else ""
        if name and (gap + text).endswith(gap + name):
            return text.removesuffix(name).rstrip()
    return text


def _merged(text: str, detokenizer: Detokenizer, *, sentence_pieces: bool) -> str:
    text = _SENTENCE_MARKS.sub("", text)
    if not sentence_pieces:
        return re.sub(r"(?<=\S)@@( |$)", "", text)
    vocabulary, pieces = detokenizer.vocabulary, text.split()
    if vocabulary and vocabulary.has_pieces and all(piece in vocabulary.ids for piece in pieces):
        return vocabulary.join(pieces)
    return _BYTE_PIECES.sub(_decode_bytes, "".join(pieces).replace(_WORD_START, " "))


def _decode_bytes(match: re.Match[str]) -> str:
    return bytes.fromhex(re.sub("<0x|>", "", match[0])).decode(errors="replace")
