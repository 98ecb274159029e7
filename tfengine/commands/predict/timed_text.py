"""The timed words of one input, as the formats with times take them."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from tfengine.inference.speech.words import Word
from tfengine.tables import escape_controls


class TimedText(NamedTuple):
    """The words of a recording or of a part, which lasts until `end`. `channel` counts from 0."""

    words: list[Word]
    end: float
    channel: int | None

    @classmethod
    def of(cls, details: Mapping[str, Any], channel: int | None) -> Self:
        """Take the words from a prediction's details. Its text tells which of them have no space before them."""
        text, words, position = details["result"], list[Word](), 0
        for entry in details["words"]:
            found = text.find(entry["word"], position)
            is_attached = bool(words) and found == position
            position = found + len(entry["word"]) if found >= 0 else position
            times = entry["start"], entry["end"]
            words.append(Word(escape_controls(entry["word"]), *times, entry["confidence"], is_attached))
        return cls(words, details["end"], channel)
