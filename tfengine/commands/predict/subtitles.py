"""Subtitles in the formats SubRip and WebVTT."""

import html
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfengine.commands.predict.timed_text import TimedText
from tfengine.inference.speech.words import Word, join_text
from tfengine.tables import display_width

_LINE_WIDTH, _MOST_SECONDS, _PAUSE_SECONDS, _LEAST_SECONDS = 42, 7.0, 0.5, 1.0
_SENTENCE_ENDS = tuple(".?!\u3002\uff1f\uff01")
# SubRip has no escapes, and players read these as markup.
_WITHOUT_MARKUP = str.maketrans("<>{}", "\u2039\u203a()")


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def as_srt(name: str, texts: Sequence[TimedText]) -> str:
    return "".join(
        f"{number}\n{_span(cue, ',')}\n" + "".join(f"{line.translate(_WITHOUT_MARKUP)}\n" for line in cue.lines) + "\n"
        for number, cue in enumerate(_cues(texts), 1)
    )


def as_vtt(name: str, texts: Sequence[TimedText]) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_span(cue, '.')}\n" + "".join(f"{html.escape(line, quote=False)}\n" for line in cue.lines) + "\n"
        for cue in _cues(texts)
    )


def _cues(texts: Sequence[TimedText]) -> list[_Cue]:
    """Return the cues in order. One that is too short to read stays on into the pause after it."""
    groups = sorted((words[0].start, words, text.end) for text in texts for words in _groups(text.words))
    cues = []
    for number, (start, words, end) in enumerate(groups):
        limit = min(end, groups[number + 1][0]) if number + 1 < len(groups) else end
        cues.append(_Cue(start, max(words[-1].end, min(start + _LEAST_SECONDS, limit)), _lines(words)))
    return cues


def _groups(words: Sequence[Word]) -> Iterator[list[Word]]:
    """Yield the words of each cue. It ends at a pause, after a sentence, or when its time or its two lines are full."""
    group = list[Word]()
    for word in words:
        if group and _starts_cue(group, word):
            yield group
            group = []
        group.append(word)
    if group:
        yield group


def _starts_cue(group: list[Word], word: Word) -> bool:
    start, last = group[0].start, group[-1]
    ends_sentence = last.text.endswith(_SENTENCE_ENDS) and word.start - start >= _LEAST_SECONDS
    is_full = word.end - start > _MOST_SECONDS or max(map(display_width, _lines([*group, word]))) > _LINE_WIDTH
    return ends_sentence or is_full or word.start - last.end >= _PAUSE_SECONDS


def _lines(words: Sequence[Word]) -> list[str]:
    """Return the words on one line if they fit, or else on two of about equal width."""
    if len(words) == 1 or display_width(join_text(words)) <= _LINE_WIDTH:
        return [join_text(words)]
    splits = ([join_text(words[:count]), join_text(words[count:])] for count in range(1, len(words)))
    return min(splits, key=lambda lines: max(map(display_width, lines)))


def _span(cue: _Cue, separator: str) -> str:
    def clock(time: float) -> str:
        seconds, milliseconds = divmod(round(1000 * time), 1000)
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{separator}{milliseconds:03}"

    return f"{clock(cue.start)} --> {clock(cue.end)}"
