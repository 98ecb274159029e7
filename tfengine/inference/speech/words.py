"""Group a model's labels into words, and fit the words' times to the sound."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.ragged import Array
from tfengine.inference.speech.sound import TICKS_PER_SECOND, runs_of

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Chinese characters.
_WITHOUT_SPACES = re.compile(
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff60\U00020000-\U0003ffff]"
)
_SHORTEST_PAUSE = 20  # ticks; the closure of a stop is shorter
_MOST_SHIFT, _LEAST_SHARE = 0.6, 0.1
_SPOKEN_MARKS = "#%&@§‰"
_SHORTEST_SPEECH = 25  # ticks
_SHORTEST_WORD, _LONGEST_WORD, _LONGEST_LETTER = 0.01, 0.8, 0.1


class Word(NamedTuple):
    """A word with its times, and the model's probability that it is right."""

    text: str
    start: float
    end: float
    confidence: float
    is_attached: bool = False
    """Whether it follows the word before without a space."""

    def as_dict(self) -> dict[str, Any]:
        times = {"start": round(self.start, 3), "end": round(self.end, 3)}
        return {"word": self.text, **times, "confidence": float(f"{self.confidence:.4g}")}


class SpelledWord(NamedTuple):
    """A word, and the positions of its labels in their sequence."""

    text: str
    positions: list[int]
    """Those of punctuation are left out, unless it has no others."""
    is_attached: bool = False


def join_text(words: Sequence[Word]) -> str:
    return "".join(word.text if word.is_attached else f" {word.text}" for word in words).lstrip()


class WordSplitter:
    """Finds the words in the labels of a vocabulary. In a script without spaces, each label is a word."""

    def __init__(self, vocabulary: Vocabulary | None) -> None:
        self._vocabulary = vocabulary
        self._bytes = functools.cache(self._bytes_of)

    def split(self, labels: Sequence[int]) -> list[SpelledWord]:
        return _split(self._texts(labels))

    def _texts(self, labels: Sequence[int]) -> list[tuple[list[int], str]]:
        """Return the text of each label, with its position. Labels that hold parts of one character are grouped."""
        texts, positions, content = [], [], b""
        for position, label in enumerate(labels):
            positions.append(position)
            content += self._bytes(label)
            text = content.decode(errors="replace")
            if not text.endswith("\ufffd") or len(positions) == 4 or position == len(labels) - 1:
                texts.append((positions, text))
                positions, content = [], b""
        return texts

    def _bytes_of(self, label: int) -> bytes:
        vocabulary = self._vocabulary
        if vocabulary is None:
            return f"{label} ".encode()
        is_special = label in vocabulary.special_ids or label in vocabulary.postfix
        return b"" if is_special else vocabulary.bytes_of(vocabulary.labels[label])


def split_text(text: str) -> list[SpelledWord]:
    """Return the words of a written text, with the positions of their characters."""
    return _split(([position], character) for position, character in enumerate(text))


def _split(texts: Iterable[tuple[list[int], str]]) -> list[SpelledWord]:
    words, is_open = list[tuple[list[tuple[int, str]], bool]](), False
    for positions, text in texts:
        for part in re.findall(r"\s+|\S+", text):
            if part.isspace():
                is_open = False
                continue
            if not is_open or _starts_word("".join(text for _, text in words[-1][0][-2:]), part):
                words.append(([], is_open))
            words[-1][0].extend((position, part if position == positions[-1] else "") for position in positions)
            is_open = True
    return [_spelled(parts, is_attached) for parts, is_attached in words]


def _starts_word(before: str, text: str) -> bool:
    is_letter = unicodedata.category(text[0])[0] in "LN"
    follows_dash = before.endswith(("\u2014", "--"))
    return is_letter and bool(follows_dash or _WITHOUT_SPACES.match(text) or _WITHOUT_SPACES.match(before[-1:]))


def _spelled(parts: list[tuple[int, str]], is_attached: bool) -> SpelledWord:
    spoken = [position for position, text in parts if not text or not is_punctuation(text)]
    return SpelledWord("".join(text for _, text in parts), spoken or [position for position, _ in parts], is_attached)


def is_punctuation(text: str) -> bool:
    return all(unicodedata.category(character)[0] == "P" and character not in _SPOKEN_MARKS for character in text)


def fit_to_sound(words: Sequence[Word], sound: Array, origin: float, *, may_hold_pauses: bool = False) -> list[Word]:
    """Move the words' edges to those of the `sound` [ticks], which starts at the time `origin`.

    CTC marks a word by a few frames inside it, and attention lets a word take the pause beside it. So a word is
    kept within one phrase, unless it `may_hold_pauses`.
    """
    spoken = np.ones_like(sound)
    for start, stop in runs_of(~sound).tolist():
        if stop - start >= _SHORTEST_PAUSE or start == 0 or stop == len(sound):
            spoken[start:stop] = False
    phrases = origin + runs_of(spoken) / TICKS_PER_SECOND
    homes = [_phrases_of(word, phrases, may_hold_pauses) for word in words]
    fitted = list[Word]()
    for number, (word, home) in enumerate(zip(words, homes, strict=True)):
        start, end = word.start, word.end
        if home:
            first, last = float(phrases[home[0], 0]), float(phrases[home[-1], 1])
            is_first = number == 0 or home[0] not in homes[number - 1]
            if number + 1 < len(words) and home[-1] in homes[number + 1]:
                last = words[number + 1].start
            if start < first or (is_first and start - first <= _MOST_SHIFT):
                start = first
            if last - end <= _MOST_SHIFT:
                end = last
        fitted.append(word._replace(start=start, end=end))
    return in_sequence(fitted, origin + len(sound) / TICKS_PER_SECOND)


def _phrases_of(word: Word, phrases: Array, may_be_several: bool) -> list[int]:
    """Return the numbers of the `phrases` [count, 2] that hold a word: that with most of it, or all with a share."""
    shared = np.minimum(phrases[:, 1], word.end) - np.maximum(phrases[:, 0], word.start)
    if not len(phrases) or shared.max() <= 0:
        return []
    return sorted({int(shared.argmax()), *np.flatnonzero(may_be_several & (shared >= _LEAST_SHARE)).tolist()})


def leaves_out_speech(words: Sequence[Word], sound: Array, origin: float) -> bool:
    """Return whether a stretch of the `sound` [ticks] lies in no word, or in one that is too long for its letters."""
    unexplained = sound.copy()
    for word in words:
        end = min(word.end, word.start + _LONGEST_WORD + _LONGEST_LETTER * len(word.text))
        unexplained[round((word.start - origin) * TICKS_PER_SECOND) : round((end - origin) * TICKS_PER_SECOND)] = False
    return len(runs_of(unexplained, least=_SHORTEST_SPEECH)) > 0


def in_sequence(words: Sequence[Word], end: float) -> list[Word]:
    """Return the words with times that do not overlap, are not empty, and lie before `end`, as far as there is room."""
    forwards, time = list[Word](), 0.0
    for word in words:
        start = max(word.start, time)
        time = max(word.end, start + _SHORTEST_WORD)
        forwards.append(word._replace(start=start, end=time))
    for number in reversed(range(len(forwards))):
        word = forwards[number]
        if word.end <= end:
            break
        forwards[number] = word._replace(start=max(min(word.start, end - _SHORTEST_WORD), 0.0), end=end)
        end = forwards[number].start
    return forwards
