"""What was heard in a window, and the result of a recording from those of its windows."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from tfengine.inference.best_lists import Hypotheses
from tfengine.inference.speech.joining import append_window
from tfengine.inference.speech.windows import Window
from tfengine.inference.speech.words import Word, in_sequence, join_text


class Transcript(NamedTuple):
    """What was heard in a window. `words` is None if they were not asked for, or if the model gives no times."""

    start: float
    end: float
    is_whole: bool
    text: str
    hypotheses: Hypotheses
    words: list[Word] | None

    @classmethod
    def of_silence(cls, window: Window) -> Self:
        return cls(window.start, window.end, window.is_whole, "", [], None)


def join_transcripts(windows: Sequence[Transcript]) -> Transcript:
    """Return one transcript for consecutive windows. Its one hypothesis has the sum of their scores."""
    words, end = list[Word](), 0.0
    for window in windows:
        if window.start < end - 1e-6:
            append_window(words, window.words or [], window.start, end)
        else:
            words += window.words or []
        end = window.end
    untimed = [window.text for window in windows if window.words is None and window.text]
    text = " ".join(untimed) or join_text(words)
    best = {"score": sum(window.hypotheses[0]["score"] for window in windows if window.hypotheses), "text": text}
    return Transcript(windows[0].start, end, False, text, [best], None if untimed else in_sequence(words, end))


def recording_details(windows: Sequence[Transcript], nbest: int | None) -> dict[str, Any]:
    """Return the details of a prediction. A recording that was cut has an n-best list for each window."""
    whole = windows[0] if windows[0].is_whole else join_transcripts(windows)
    details: dict[str, Any] = {"result": whole.text, "start": round(whole.start, 3), "end": round(whole.end, 3)}
    if whole.hypotheses:
        details["hypotheses"] = whole.hypotheses
    if whole.words is not None:
        details["words"] = [word.as_dict() for word in whole.words]
    if (nbest or 1) > 1 and not whole.is_whole:
        details["windows"] = [
            {"start": round(window.start, 3), "end": round(window.end, 3), "hypotheses": window.hypotheses}
            for window in windows
            if window.hypotheses
        ]
    return details
