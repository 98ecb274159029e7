"""Vocabularies as TensorFlow ops: from labels to text."""

from collections.abc import Collection

from tfengine.backend import tf
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.tensor.tensor import Raw


def spell(labels: Raw, lengths: Raw, vocabulary: Vocabulary, end_labels: Collection[int]) -> Raw:
    """Return the texts [B] of labels [B, T], as `Vocabulary.decode` gives them."""
    for ending in [*([label] for label in end_labels), vocabulary.postfix]:
        if ending:
            shifted = tf.pad(labels, [[0, 0], [len(ending), 0]], constant_values=-1)
            last = tf.gather(shifted, lengths[:, None] + tf.range(len(ending)), batch_dims=1)
            lengths -= len(ending) * tf.cast(tf.reduce_all(tf.equal(last, ending), 1), tf.int32)
    silent = vocabulary.special_ids
    table = [b"" if index in silent else vocabulary.bytes_of(label) for index, label in enumerate(vocabulary.labels)]
    pieces = tf.where(tf.sequence_mask(lengths, tf.shape(labels)[1]), tf.gather(table, labels), "")
    text = tf.strings.reduce_join(tf.reverse(pieces, [1]) if vocabulary.is_reversed else pieces, 1)
    text = tf.strings.unicode_transcode(text, "UTF-8", "UTF-8")
    for pattern, replacement in vocabulary.text_replacements:
        text = tf.strings.regex_replace(text, pattern, replacement)
    return text
