"""Vocabularies as TensorFlow ops: from labels to text."""

import re
from collections.abc import Collection

from tfengine.backend import tf
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.corpora.vocabularies.built import BuiltSubwords
from tfengine.data.corpora.vocabularies.pieces import WORD_START
from tfengine.data.corpora.vocabularies.subwords import BytePairEncoding, SentencePieces
from tfengine.data.corpora.vocabularies.tokenizer import Tokenizer
from tfengine.data.corpora.vocabularies.vocabulary import Utf8ByteTargets
from tfengine.tensor.tensor import Raw


def spell(labels: Raw, lengths: Raw, vocabulary: Vocabulary, end_labels: Collection[int]) -> Raw:
    """Return the texts [B] of labels [B, T], as `Vocabulary.decode` gives them."""
    for ending in [*([label] for label in end_labels), vocabulary.postfix]:
        if ending:
            shifted = tf.pad(labels, [[0, 0], [len(ending), 0]], constant_values=-1)
            last = tf.gather(shifted, lengths[:, None] + tf.range(len(ending)), batch_dims=1)
            lengths -= len(ending) * tf.cast(tf.reduce_all(tf.equal(last, ending), 1), tf.int32)
    silent = vocabulary.special_ids
    table = [
        b"" if index in silent else _label_bytes(vocabulary, label) for index, label in enumerate(vocabulary.labels)
    ]
    pieces = tf.where(tf.sequence_mask(lengths, tf.shape(labels)[1]), tf.gather(table, labels), "")
    is_reversed = isinstance(vocabulary, SentencePieces) and vocabulary.reverse
    text = tf.strings.reduce_join(tf.reverse(pieces, [1]) if is_reversed else pieces, 1)
    text = tf.strings.unicode_transcode(text, "UTF-8", "UTF-8")
    if isinstance(vocabulary, Tokenizer):
        for pattern, replacement in vocabulary.text_replacements:
            text = tf.strings.regex_replace(text, pattern, replacement)
        return text
    if isinstance(vocabulary, BuiltSubwords):
        return tf.strings.regex_replace(tf.strings.regex_replace(text, " +", " "), "^ | $", "")
    if isinstance(vocabulary, SentencePieces):
        return tf.strings.regex_replace(text, "^ ", "")
    return tf.strings.regex_replace(text, " $", "") if _separator(vocabulary) else text


def _separator(vocabulary: Vocabulary) -> str:
    """Return what the vocabulary puts between two labels: a space or nothing."""
    label = min(vocabulary.labels, key=lambda label: not label.isalnum())
    return " " if vocabulary.join([label, label]) == f"{label} {label}" else ""


def _label_bytes(vocabulary: Vocabulary, label: str) -> bytes:
    """Return the bytes that one label adds to a text."""
    if isinstance(vocabulary, Tokenizer):
        return vocabulary.bytes_of(label)
    if isinstance(vocabulary, Utf8ByteTargets):
        return label.encode("latin-1")
    if isinstance(vocabulary, SentencePieces):
        if byte := re.fullmatch("<0x([0-9A-F]{2})>", label):
            return bytes.fromhex(byte[1])
        space = " " if label.startswith("\u2581") else ""
        return (space + vocabulary.join([label])).encode()
    if isinstance(vocabulary, BuiltSubwords):
        return label.replace(WORD_START, " ").encode()
    if isinstance(vocabulary, BytePairEncoding):
        return (label.removesuffix("@@") if label.endswith("@@") else f"{label} ").encode()
    # Joining the label with a letter shows its separator, or that it stands for a space.
    return vocabulary.join([label, "x"]).removesuffix("x").encode()
