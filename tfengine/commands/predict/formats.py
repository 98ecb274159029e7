"""The names of the output formats. The command line reads them without importing the engine."""

import os

TIMED_ENDINGS = {"srt": ".srt", "vtt": ".vtt", "ctm": ".ctm", "textgrid": ".TextGrid"}
FORMAT_NAMES = ("text", "json", *TIMED_ENDINGS)


def format_of_path(path: str | None) -> str | None:
    """Return the format that a file's ending stands for, or None."""
    by_ending = {ending.lower(): name for name, ending in TIMED_ENDINGS.items()} | {".json": "json", ".jsonl": "json"}
    return by_ending.get(os.path.splitext(path or "")[1].lower())
