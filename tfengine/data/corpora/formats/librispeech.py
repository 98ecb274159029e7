"""A subset of LibriSpeech: SPEAKER/CHAPTER folders, each with recordings and a .trans.txt file."""

import glob
import os
from collections.abc import Iterator

from tfengine.data.corpora.formats.base import Format, Probe, Records, read_lines
from tfengine.data.corpora.manifest.tables import Row, TableOptions
from tfengine.errors import DataError

_SUBSET_DEPTH = 2


def _transcripts(folder: str, depth: int) -> Iterator[str]:
    """Yield the transcripts that lie `depth` folders below `folder`."""
    return glob.iglob(os.path.join(glob.escape(folder), *["*"] * depth, "*.trans.txt"))


def _matches(probe: Probe) -> bool:
    return os.path.isdir(probe.path) and any(any(_transcripts(probe.path, depth)) for depth in range(_SUBSET_DEPTH + 2))


def _read(path: str, options: TableOptions) -> Records:
    # Reading all subsets as one would train on the test sets.
    subsets = sorted({os.path.relpath(file, path).split(os.sep)[0] for file in _transcripts(path, _SUBSET_DEPTH + 1)})
    if len(subsets) > 1:
        raise DataError(f"{path}: has several subsets ({', '.join(subsets)}). Name the folder of one.")
    files = sorted(file for depth in range(_SUBSET_DEPTH + 2) for file in _transcripts(path, depth))
    rows = [row for file in files for row in _chapter_rows(file)]
    return Records(["id", "audio", "text", "speaker"], rows, files, input="audio", target="text")


def _chapter_rows(path: str) -> Iterator[Row]:
    present = set(os.listdir(os.path.dirname(path)))
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        utterance, *text = line.split(maxsplit=1)
        candidates = [utterance + ending for ending in (".flac", ".wav")]
        audio = next((name for name in candidates if name in present), candidates[0])
        cells = {"id": utterance, "audio": audio, "text": "".join(text), "speaker": utterance.partition("-")[0]}
        yield Row(
            path, number, cells, "" if text else "this line has no transcript. Write it after the utterance's id."
        )


FORMAT = Format("librispeech", _read, _matches)
