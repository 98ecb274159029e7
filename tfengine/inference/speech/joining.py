"""Join the words of overlapping windows, so that none is lost or doubled."""

import re
from collections.abc import Sequence

from tfengine.inference.speech.words import Word


def append_window(words: list[Word], later: Sequence[Word], start: float, end: float) -> None:
    """Add the words of a window to `words`, whose last window shares the time from `start` to `end` with it.

    Each window is least sure at its edge. So they are joined at the word nearest the middle that both have heard, or
    else at the time nearest the middle that lies in no word.
    """
    first = len(words)
    while first and words[first - 1].end > start:
        first -= 1
    tail, head, middle = words[first:], [word for word in later if word.start < end], (start + end) / 2
    pairs = [
        (abs(_middle(one) - middle), kept, skipped)
        for kept, one in enumerate(tail, 1)
        for skipped, other in enumerate(head, 1)
        if _are_same(one, other)
    ]
    if pairs:
        _, kept, skipped = min(pairs)
    else:
        shared = [*tail, *head]
        edges = [middle, *(time for word in shared for time in (word.start, word.end) if start < time < end)]
        free = [time for time in edges if not any(word.start < time < word.end for word in shared)]
        cut = min(free, key=lambda time: abs(time - middle), default=middle)
        kept, skipped = (sum(_middle(word) < cut for word in part) for part in (tail, head))
    words[first + kept :] = later[skipped:]


def _middle(word: Word) -> float:
    return (word.start + word.end) / 2


def _are_same(one: Word, other: Word) -> bool:
    """Return whether two windows have heard the same word. A repeated word has to match in time too."""
    letters = {re.sub(r"\W", "", word.text.casefold()) for word in (one, other)}
    return len(letters) == 1 and one.start <= _middle(other) <= one.end and other.start <= _middle(one) <= other.end
