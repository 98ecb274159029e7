"""Praat's TextGrid, in its long text form."""

from collections.abc import Sequence

from tfengine.commands.predict.timed_text import TimedText
from tfengine.inference.speech.words import Word


def as_textgrid(name: str, texts: Sequence[TimedText]) -> str:
    """Return the tier "words". Further channels, and parts that overlap, get "words 2" and so on."""
    tiers: list[tuple[int | None, list[Word]]] = []
    for text in sorted((text for text in texts if text.words), key=lambda one: (one.channel or 0, one.words[0].start)):
        free = [words for channel, words in tiers if channel == text.channel and words[-1].end <= text.words[0].start]
        if free:
            free[0] += text.words
        else:
            tiers.append((text.channel, list(text.words)))
    end, tiers = max(text.end for text in texts), tiers or [(None, [])]
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0", f"xmax = {end}"]
    lines += ["tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (_, words) in enumerate(tiers, 1):
        intervals, title = _intervals(words, end), f"words {number}" if number > 1 else "words"
        about = ['class = "IntervalTier"', f'name = "{title}"', "xmin = 0", f"xmax = {end}"]
        lines += [f"    item [{number}]:", *_indented(2, [*about, f"intervals: size = {len(intervals)}"])]
        for place, (first, last, mark) in enumerate(intervals, 1):
            quoted = mark.replace('"', '""')
            lines += _indented(2, [f"intervals [{place}]:"])
            lines += _indented(3, [f"xmin = {first}", f"xmax = {last}", f'text = "{quoted}"'])
    return "".join(f"{line}\n" for line in lines)


def _intervals(words: Sequence[Word], end: float) -> list[tuple[float, float, str]]:
    """Return intervals that fill the time up to `end`, with empty ones for the pauses."""
    intervals, time = [], 0.0
    for word in words:
        intervals += [(time, word.start, ""), (word.start, min(word.end, end), word.text)]
        time = word.end
    return [interval for interval in (*intervals, (time, end, "")) if interval[0] < interval[1]]


def _indented(depth: int, lines: Sequence[str]) -> list[str]:
    return ["    " * depth + line for line in lines]
