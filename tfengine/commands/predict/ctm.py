"""NIST's time-marked conversation format, with a line for each word."""

from collections.abc import Sequence

from tfengine.commands.predict.timed_text import TimedText
from tfengine.tables import escape_controls


def as_ctm(name: str, texts: Sequence[TimedText]) -> str:
    """Return lines of recording, channel, start, duration, word and confidence, sorted as sclite needs them."""
    name = escape_controls("_".join(name.split()))
    words = sorted(((text.channel or 0) + 1, word.start, word) for text in texts for word in text.words)
    return "".join(
        f"{name} {channel} {start:.3f} {word.end - start:.3f} {word.text} {word.confidence:.3f}\n"
        for channel, start, word in words
    )
