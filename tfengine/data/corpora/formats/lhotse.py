"""Lhotse cuts, as JSON Lines or as one JSON list. A row is a cut, with the text of its supervisions."""

import json
import os
from collections.abc import Iterator
from typing import Any

from tfengine.data.corpora.formats.base import Format, Probe, Records, find_file, has_json_key, recipe_folders
from tfengine.data.corpora.manifest.cells import AudioCell
from tfengine.data.corpora.manifest.tables import Row, TableOptions
from tfengine.data.io.file_content import read_text, split_lines
from tfengine.errors import DataError

_LABELS = ("speaker", "language", "gender")
_TOLERANCE_SECONDS = 0.05
_SAVE_AUDIO = "Write the cuts' audio to files with CutSet.save_audios."


def _matches(probe: Probe) -> bool:
    first = probe.start if probe.start.startswith("[") else probe.first_line
    return first.startswith(("{", "[")) and has_json_key(first, "supervisions")


def _cuts(path: str) -> Iterator[tuple[int, Any]]:
    """Yield each cut with its line, or in a JSON list with its number. A line that is no JSON gives None."""
    text = read_text(path)
    if text.lstrip().startswith("["):
        try:
            yield from enumerate(json.loads(text), 1)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path}:{getattr(error, 'lineno', 1)}: this is no JSON. Write the cuts again.") from None
        return
    for number, line in enumerate(split_lines(path, text), 1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError):
                yield number, None


def _read(path: str, options: TableOptions) -> Records:
    rows, folders = [], recipe_folders(os.path.dirname(path))
    for number, cut in _cuts(path):
        try:
            rows.append(Row(path, number, _cells(cut, folders)))
        except DataError as error:
            rows.append(Row(path, number, {}, str(error)))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else "it is no JSON object with a cut's fields"
            rows.append(Row(path, number, {}, f"this is no whole cut: {cause}. Write it again with CutSet.to_file."))
    labels = [name for name in _LABELS if any(row.cells.get(name) for row in rows)]
    names = ["id", "audio", "offset", "duration", "channel", "text", *labels]
    return Records(names, rows, [path], input="audio", target="text")


def _cells(cut: dict[str, Any], folders: list[str]) -> dict[str, Any]:
    if cut.get("type", "MonoCut") not in ("MonoCut", "MultiCut", "Cut"):
        raise DataError(f"a {cut['type']} is not supported. {_SAVE_AUDIO}")
    supervisions = sorted(cut["supervisions"], key=lambda supervision: supervision["start"])
    for supervision in supervisions:
        start, end = supervision["start"], supervision["start"] + supervision["duration"]
        if supervision.get("text") and (start < -_TOLERANCE_SECONDS or end > cut["duration"] + _TOLERANCE_SECONDS):
            raise DataError(
                f'the supervision "{supervision["id"]}" reaches outside its cut, so its text does not fit the audio. '
                "Use CutSet.trim_to_supervisions with keep_overlapping=False."
            )
    # As an empty cell, a time of null would mean the start or the end of the recording.
    times = {"offset": float(cut["start"]), "duration": float(cut["duration"])}
    cells = {"id": cut["id"], **times, **_audio_cells(cut, folders)}
    texts = [supervision.get("text") for supervision in supervisions]
    cells["text"] = " ".join(texts) if texts and None not in texts else None
    for name in _LABELS:
        values = {supervision.get(name) for supervision in supervisions}
        cells[name] = values.pop() if len(values) == 1 else None
    return cells


def _audio_cells(cut: dict[str, Any], folders: list[str]) -> dict[str, Any]:
    """Return the file that has the cut's channels, and the channel within it, which is None for all."""
    recording = cut.get("recording")
    if not recording:
        raise DataError("this cut has no recording, and Lhotse's stored features are not read. Keep the recording.")
    # Resampling keeps all times, and the features set their own rate.
    if changes := [item["name"] for item in recording.get("transforms") or () if item["name"] != "Resample"]:
        raise DataError(f"the transform {changes[0]} is not supported. {_SAVE_AUDIO}")
    channels = cut["channel"] if isinstance(cut["channel"], list) else [cut["channel"]]
    source = next((item for item in recording["sources"] if set(channels) <= set(item["channels"])), None)
    if source is None or len(channels) not in (1, len(source["channels"])):
        raise DataError(f"the channels {channels} are neither one channel nor all of one file. {_SAVE_AUDIO}")
    if source["type"] != "file":
        raise DataError(f'a source of the type "{source["type"]}" is not supported. {_SAVE_AUDIO}')
    channel = source["channels"].index(channels[0]) if len(channels) < len(source["channels"]) else None
    return {"audio": AudioCell(source["source"], find_file(source["source"], folders)), "channel": channel}


FORMAT = Format("lhotse", _read, _matches)
