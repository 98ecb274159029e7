"""Normalize hypotheses and references to plain words, without subword markers and end labels."""

import re
import unicodedata
from collections.abc import Sequence

from tfengine.data.corpora.detokenizer import Detokenizer

_WORD_START = "\u2581"  # SentencePiece's mark
_BYTE_PIECES = re.compile("(?:<0x[0-9A-F]{2}>)+")
_SENTENCE_MARKS = re.compile(r"^<[sS]> ?| ?</[sS]>$")


def normalize_texts(
    texts: Sequence[str], detokenizer: Detokenizer, *, lowercase: bool, merge_pieces: bool | None
) -> list[str]:
    """Normalize the texts of one file. With `merge_pieces=None`, subwords are merged if the file has their markers."""
    texts = [_strip_special_labels(" ".join(text.split()), detokenizer) for text in texts]
    if merge_pieces is not False:
        # A single line with the mark may be plain text, and would lose its spaces.
        nonempty = [text for text in texts if text]
        with_marker = [text for text in texts if _WORD_START in text]
        is_in_pieces = len(with_marker) > len(nonempty) / 2
        texts = [
            _merge_subwords(
                text, detokenizer, sentence_pieces=is_in_pieces or bool(merge_pieces and _WORD_START in text)
            )
            for text in texts
        ]
    texts = [unicodedata.normalize("NFC", text.lower() if lowercase else text) for text in texts]
    return [" ".join(text.split()) for text in texts]


def _strip_special_labels(text: str, detokenizer: Detokenizer) -> str:
    """Remove start and end labels, which a reference may spell out and a search with `include_eos` writes."""
    vocabulary = detokenizer.vocabulary
    if vocabulary and (silent := {vocabulary.labels[index] for index in vocabulary.special_ids if index is not None}):
        text = " ".join(word for word in text.split() if word not in silent)
    for label in detokenizer.end_labels:
        name = Detokenizer(vocabulary).pieces([label])
        if not name:
            continue
        labels_are_spaced = not vocabulary or " " in vocabulary.join([name, name])
        separator = " " if labels_are_spaced else ""
        if (separator + text).endswith(separator + name):
            return text.removesuffix(name).rstrip()
    return text


def _merge_subwords(text: str, detokenizer: Detokenizer, *, sentence_pieces: bool) -> str:
    """Merge SentencePiece pieces, or else BPE pieces that end in "@@", into words."""
    text = _SENTENCE_MARKS.sub("", text)
    if not sentence_pieces:
        return re.sub(r"(?<=\S)@@( |$)", "", text)
    vocabulary, pieces = detokenizer.vocabulary, text.split()
    if vocabulary and vocabulary.has_pieces and all(piece in vocabulary.ids for piece in pieces):
        return vocabulary.join(pieces)
    return _BYTE_PIECES.sub(_decode_bytes, "".join(pieces).replace(_WORD_START, " "))


def _decode_bytes(match: re.Match[str]) -> str:
    return bytes.fromhex(re.sub("<0x|>", "", match[0])).decode(errors="replace")
