"""Write results to standard output, to one file, or to a file for each recording."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tfengine.commands.output_file import check_output, write_text
from tfengine.commands.predict.ctm import as_ctm
from tfengine.commands.predict.formats import TIMED_ENDINGS
from tfengine.commands.predict.inputs import Input
from tfengine.commands.predict.subtitles import as_srt, as_vtt
from tfengine.commands.predict.textgrid import as_textgrid
from tfengine.commands.predict.timed_text import TimedText
from tfengine.data.corpora.audio.recordings import ENDINGS
from tfengine.errors import UserError
from tfengine.files import atomic_path, cannot_write

_WRITERS = {"srt": as_srt, "vtt": as_vtt, "ctm": as_ctm, "textgrid": as_textgrid}
Write = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """Where results go, and in which format."""

    format: str
    path: str | None
    overwrite: bool
    print_text: Write
    """Writes to standard output."""
    as_line: Callable[[Mapping[str, Any]], str]
    """Gives the line of a result, for the formats "text" and "json"."""

    @property
    def is_timed(self) -> bool:
        return self.format in TIMED_ENDINGS

    @property
    def names_folder(self) -> bool:
        return bool(self.path and (os.path.isdir(self.path) or self.path.endswith(os.sep)))


@contextmanager
def opened(options: OutputOptions, read_files: Sequence[str]) -> Iterator[Write]:
    """Yield a function that writes to the one output. A file gets its name only when it is complete."""
    if options.path is None:
        yield options.print_text
        return
    check_output(options.path, overwrite=options.overwrite, inputs=read_files)
    try:
        with (
            atomic_path(options.path) as scratch,
            scratch.open("w", encoding="utf-8", errors="backslashreplace") as file,
        ):
            yield lambda text: file.writelines([text])
    except OSError as error:
        raise UserError(cannot_write(options.path, error)) from None


class TimedOutput:
    """Collects the parts of each recording, and writes it when all of them are done."""

    def __init__(self, options: OutputOptions, inputs: Sequence[Input], read_files: Sequence[str]) -> None:
        self._options, self._texts = options, defaultdict[str, list[TimedText]](list)
        self._left = Counter(one.file for one in inputs if one.file)
        self._names = recording_names(list(self._left))
        is_several = len(self._names) > 1 and options.format != "ctm"
        has_ending = bool(os.path.splitext(options.path or "")[1])
        self.fills_folder = options.names_folder or (is_several and not has_ending and options.path is not None)
        if is_several and not self.fills_folder:
            raise UserError(
                f"there are {len(self._names)} recordings, and a file of the format {options.format} holds one. "
                "Name a folder for them, as in --output out/."
            )
        protected = {os.path.realpath(path) for path in read_files}
        for path in map(self._path, self._names) if self.fills_folder else ():
            check_output(path, overwrite=options.overwrite, inputs=protected & {os.path.realpath(path)})

    def add(self, source: Input, details: Mapping[str, Any] | None, write: Write | None) -> None:
        """Take the details of an input, or None if it has failed. `write` is None if the output `fills_folder`."""
        if source.file is None:
            return
        if details is not None:
            self._texts[source.file].append(TimedText.of(details, source.channel))
        self._left[source.file] -= 1
        if not self._left[source.file] and source.file in self._texts:
            text = _WRITERS[self._options.format](self._names[source.file], self._texts.pop(source.file))
            write(text) if write else write_text(self._path(source.file), text)

    def _path(self, file: str) -> str:
        return os.path.join(self._options.path or "", self._names[file] + TIMED_ENDINGS[self._options.format])


def recording_names(files: Sequence[str]) -> dict[str, str]:
    """Return a distinct name for each file: its path below the folder that all share, without its ending."""
    parts = {file: [part for part in file.split(os.sep) if part not in ("", ".", "..")] or ["_"] for file in files}
    levels = zip(*(path[:-1] for path in parts.values()), strict=False)
    shared = len(list(itertools.takewhile(lambda folders: len(set(folders)) == 1, levels)))
    names = {file: os.path.join(*path[shared:]) for file, path in parts.items()}
    stems = Counter(map(_without_ending, names.values()))
    chosen, seen = {}, Counter[str]()
    for file, name in names.items():
        stem = _without_ending(name)
        name = stem if stems[stem] == 1 else name
        seen[name] += 1
        chosen[file] = name if seen[name] == 1 else f"{name}~{seen[name]}"
    return chosen


def _without_ending(name: str) -> str:
    stem, ending = os.path.splitext(name)
    return stem if ending.lower() in ENDINGS else name
