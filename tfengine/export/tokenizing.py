"""A manifest's text front end as stock TensorFlow ops: from texts to labels."""

import functools
import itertools
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from typing import Literal

from tfengine.backend import tf
from tfengine.data.corpora.raw_inputs import RawKey
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.corpora.vocabularies.built import NO_CHARACTER, BuiltSpellings, BuiltSubwords, BuiltVocabulary
from tfengine.data.corpora.vocabularies.pieces import WORD_START
from tfengine.data.corpora.vocabularies.text_form import QUOTE_PATTERN, TextForm, replace_punctuation
from tfengine.data.corpora.vocabularies.vocabulary import CharacterTargets
from tfengine.tensor.tensor import Raw

_MOST_MARKS = 3  # that one composed letter has


def can_tokenize(raw: RawKey) -> bool:
    """Return whether `TextToLabels` can prepare this key."""
    is_known = type(raw.vocabulary) in (Vocabulary, CharacterTargets) or isinstance(raw.vocabulary, BuiltVocabulary)
    return is_known and raw.is_cell and bool(raw.tensor.dynamic_dims)


class TextToLabels:
    """Turns texts into the labels of one vocabulary. The SavedModel has to keep its lookup `tables`."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self.tables = vocabulary, list[Raw]()
        unknown = vocabulary.unknown_label_id
        self._ids = self._table(vocabulary.ids, -1 if unknown is None else unknown)
        if isinstance(vocabulary, BuiltSubwords):
            self._ranks = self._table(vocabulary.ranks, len(vocabulary.labels))
        if isinstance(vocabulary, BuiltVocabulary):
            form = vocabulary.recipe
            self._decompositions = self._table(_decompositions(form.normalize), "")
            self._mark_classes = self._table(_mark_classes(), 0)
            self._compositions = self._table(_compositions(), "")
            if form.punctuation != "keep":
                self._punctuation = self._table(_changes(lambda one: replace_punctuation(one, form.punctuation)), "")

    def _table(self, entries: Mapping[str, int] | Mapping[str, str], default: int | str) -> Raw:
        initializer = tf.lookup.KeyValueTensorInitializer(list(entries), list(entries.values()))
        self.tables.append(tf.lookup.StaticHashTable(initializer, default))
        return self.tables[-1]

    def __call__(self, texts: Raw) -> tuple[Raw, Raw]:
        """Return the labels of `texts` [B], as [B, T] or for spellings [B, T, word length], and their lengths [B]."""
        vocabulary = self._vocabulary
        if isinstance(vocabulary, BuiltVocabulary):
            texts = self._in_form(texts, vocabulary.recipe)
        symbols = words = tf.strings.split(texts)
        if isinstance(vocabulary, BuiltSpellings):
            symbols = words.with_flat_values(_spellings(words.flat_values, vocabulary.word_length))
        elif isinstance(vocabulary, BuiltSubwords):
            symbols = words.with_values(self._pieces(words.flat_values)).merge_dims(1, 2)
        elif len(vocabulary.split("ab")) == 2:
            symbols = tf.strings.unicode_split(tf.strings.reduce_join(words, 1, separator=" "), "UTF-8")
        ids = self._ids.lookup(symbols.flat_values)
        unknown = tf.boolean_mask(symbols.flat_values, ids < 0)
        with tf.control_dependencies([tf.Assert(tf.size(unknown) == 0, ["not in the vocabulary:", unknown])]):
            labels = symbols.with_flat_values(tf.identity(ids))
        if vocabulary.postfix:
            labels = tf.concat([labels, tf.tile([vocabulary.postfix], [tf.size(texts), 1])], 1)
        return labels.to_tensor(), tf.cast(labels.row_lengths(), tf.int32)

    def _in_form(self, texts: Raw, form: TextForm) -> Raw:
        """Apply `form` to texts [B]. Spaces are not tidied."""
        texts = self._sort_marks(_replace_characters(texts, self._decompositions))
        for _ in range(_MOST_MARKS):
            texts = self._compose(texts)
        if form.lowercase:
            texts = tf.strings.lower(tf.strings.regex_replace(texts, "İ", "i"), "utf-8")
        if form.punctuation != "keep":
            texts = _replace_characters(texts, self._punctuation)
        if form.punctuation == "remove":  # twice, since one match may take the space that the next begins with
            for _ in range(2):
                texts = tf.strings.regex_replace(texts, QUOTE_PATTERN, " ")
        return texts

    def _sort_marks(self, texts: Raw) -> Raw:
        """Put the combining marks of each letter of texts [B] into Unicode's canonical order."""
        characters = _characters(texts)
        classes = self._mark_classes.lookup(characters)
        letters = tf.cumsum(tf.cast(classes == 0, tf.int32), 1)
        order = tf.argsort(letters * 256 + classes, 1, stable=True)
        return tf.strings.reduce_join(tf.gather(characters, order, batch_dims=1), 1)

    def _compose(self, texts: Raw) -> Raw:
        """Join each letter of texts [B] with the first of its sorted marks for which Unicode has such a letter."""
        characters = _characters(texts)
        classes, positions = self._mark_classes.lookup(characters), tf.range(tf.shape(characters)[1])
        is_letter = tf.cast(classes == 0, tf.int32)
        # For each character, the position of the last letter before it.
        bases = tf.searchsorted(tf.cumsum(is_letter, 1), tf.cumsum(is_letter, 1, exclusive=True))
        is_reachable = (bases == positions - 1) | (tf.pad(classes, [[0, 0], [1, 0]])[:, :-1] < classes)
        composed = self._compositions.lookup(tf.gather(characters, bases, batch_dims=1) + characters)
        fits = (composed != "") & is_reachable & (bases < positions)
        earlier = tf.cumsum(tf.cast(fits, tf.int32), 1, exclusive=True)
        is_taken = fits & (earlier == tf.gather(earlier, tf.minimum(bases + 1, positions[-1]), batch_dims=1))
        marks = tf.where(is_taken)
        letters = tf.stack([marks[:, 0], tf.cast(tf.gather_nd(bases, marks), tf.int64)], 1)
        joined = tf.tensor_scatter_nd_update(tf.where(is_taken, "", characters), letters, tf.gather_nd(composed, marks))
        return tf.strings.reduce_join(joined, 1)

    def _pieces(self, words: Raw) -> Raw:
        """Return the subword pieces of words [N], ragged. Each round makes the best merge in every word."""
        no_merge = len(self._vocabulary.labels)

        def merge(pieces: Raw, _: Raw) -> tuple[Raw, Raw]:
            following = _shifted(pieces)
            ranks = tf.where(following == "", no_merge, self._ranks.lookup(pieces + following))
            can_merge = tf.reduce_min(ranks, 1, keepdims=True) < no_merge
            offsets = tf.range(tf.shape(pieces)[1]) - tf.argmin(ranks, 1, tf.int32)[:, None]
            merged = tf.where(offsets < 0, pieces, tf.where(offsets == 0, pieces + following, following))
            return tf.where(can_merge, merged, pieces), tf.reduce_any(can_merge)

        start, shapes = (_characters(WORD_START + words), True), (tf.TensorShape([None, None]), tf.TensorShape([]))
        pieces, _ = tf.while_loop(lambda _, has_merged: has_merged, merge, start, shapes)
        return tf.RaggedTensor.from_tensor(pieces, padding="")


def _characters(texts: Raw) -> Raw:
    """Return the characters of texts [N] as [N, C], padded with at least one empty string."""
    return tf.pad(tf.strings.unicode_split(texts, "UTF-8").to_tensor(""), [[0, 0], [0, 1]], constant_values="")


def _shifted(symbols: Raw) -> Raw:
    """Return the symbol that follows each of `symbols` [N, C], or an empty string."""
    return tf.pad(symbols[:, 1:], [[0, 0], [0, 1]], constant_values="")


def _replace_characters(texts: Raw, table: Raw) -> Raw:
    characters = _characters(texts)
    replaced = table.lookup(characters)
    return tf.strings.reduce_join(tf.where(replaced == "", characters, replaced), 1)


def _spellings(words: Raw, word_length: int) -> Raw:
    """Return the symbols [N, word_length] of words [N], as `BuiltSpellings` gives them."""
    characters = tf.pad(_characters(words), [[0, 0], [0, word_length]], constant_values="")
    skipped = tf.maximum(tf.strings.length(words, unit="UTF8_CHAR") - word_length, 0)
    positions = tf.range(word_length) + tf.where(tf.range(word_length) < word_length // 2, 0, skipped[:, None])
    kept = tf.gather(characters, positions, batch_dims=1)
    return tf.ensure_shape(tf.where(kept == "", NO_CHARACTER, kept), [None, word_length])


@functools.cache
def _decompositions(normalize: Literal["nfc", "nfkc"]) -> dict[str, str]:
    """Return the letter and the marks that each character stands for. All white space becomes a space."""
    form = TextForm(normalize=normalize)
    return _changes(lambda one: " " if one.isspace() else unicodedata.normalize("NFD", form.normalize_unicode(one)))


def _all_characters() -> Iterator[str]:
    """Return all characters but the surrogates and those of the later planes, which have nothing to replace."""
    return map(chr, itertools.chain(range(0xD800), range(0xE000, 0x30000)))


@functools.cache
def _mark_classes() -> dict[str, int]:
    return {mark: rank for mark in _all_characters() if (rank := unicodedata.combining(mark))}


def _changes(replace: Callable[[str], str]) -> dict[str, str]:
    """Return what `replace` gives for each character that it changes."""
    return {character: new for character in _all_characters() if (new := replace(character)) != character}


@functools.cache
def _compositions() -> dict[str, str]:
    """Return the composed letter for each pair of a letter and its last mark."""
    found = {}
    for character, parts in _changes(functools.partial(unicodedata.normalize, "NFD")).items():
        pair = unicodedata.normalize("NFC", parts[:-1]) + parts[-1]
        if len(pair) == 2 and unicodedata.normalize("NFC", pair) == character:
            found[pair] = character
    return found
