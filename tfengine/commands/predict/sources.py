"""Turn the command's arguments into inputs: texts, files, standard input, lists, manifests and folders."""

import codecs
import functools
import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfengine.commands.predict.inputs import FILE_ENDINGS, Input, file_input, given_keys, kind_of
from tfengine.commands.predict.manifests import ManifestReader
from tfengine.data.corpora.audio.recordings import ENDINGS, Recording
from tfengine.data.corpora.formats import find_format, is_corpus, with_likely_format
from tfengine.data.corpora.formats.base import Probe, find_file
from tfengine.data.corpora.manifest.tables import TableOptions
from tfengine.data.io.file_content import decode_text, read_text, stripped_lines
from tfengine.data.io.shards import expand_pattern, is_pattern
from tfengine.errors import DataError, UserError
from tfengine.inference.inference_model import InferenceModel
from tfengine.inference.named_inputs import NamedInput
from tfengine.limits import LINE_LENGTH

STDIN = "-"
_STDIN_NAME = "stdin"
_LIST_ENDINGS = (".txt", ".lst", ".list", ".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".scp", ".conll", ".conllu")
_TRANSCRIPT_ENDINGS = (".txt", ".lab")
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """How to read the arguments."""

    are_texts: bool = False
    column: str | None = None
    text_column: str | None = None
    table: TableOptions = field(default_factory=TableOptions)


class Sources:
    """Reads the inputs for one model. With `with_transcripts`, each is a recording and its text."""

    def __init__(self, trained: InferenceModel, options: SourceOptions, *, with_transcripts: bool = False) -> None:
        self._trained, self._options, self._with_transcripts = trained, options, with_transcripts
        keys = given_keys(trained)
        self._kind = kind_of(trained, trained.inputs.audio_key(keys) or keys[0]) if keys else "text"
        self._manifests = ManifestReader(
            trained, options.column, options.text_column, with_transcripts=with_transcripts
        )
        self._has_read_manifest = False
        if options.are_texts and self._kind != "text":
            raise UserError("--text: the model does not read text. Remove it.")

    def read(self, argument: str) -> list[Input]:
        """Return the inputs that one argument stands for. If it is bad as a whole, that is one input which raises."""
        try:
            return self._read(argument)
        except DataError as error:
            return [Input(item=NamedInput(argument, functools.partial(_raise, error)), shown=argument)]

    def check_all_options_were_used(self) -> None:
        given = self._options
        if (given.column or given.text_column or given.table.layout()) and not self._has_read_manifest:
            raise UserError("no input is a manifest, so the options for columns and formats do not apply. Remove them.")

    def _read(self, argument: str) -> list[Input]:
        path, given = os.path.expanduser(argument), self._options
        if self._kind != "text" and is_pattern(path) and path.lower().endswith((*ENDINGS, ".npy")):
            return [self._single(match, None) for match in expand_pattern(path)]
        if given.are_texts or not self._is_collection(path):
            return [self._single(argument, None)]
        self._has_read_manifest |= (table := self._manifest_options(path)) is not None
        if table is not None:
            return self._manifests.read(path, table)
        if os.path.isdir(path):
            return self._folder(path)
        return [one for match in expand_pattern(path) for one in self._list(match)]

    def _list(self, path: str) -> list[Input]:
        lines = stripped_lines(path, read_text(path))
        if not any(map(str.strip, lines)):
            raise DataError(f"{path}: is empty. Write one input on each line.")
        return self._of_lines(path, 1, lines, os.path.dirname(path))

    def _is_collection(self, path: str) -> bool:
        """Return whether an argument names many inputs. A text has to look like a path for that, not just be one."""
        probe = Probe(path)
        if probe.has_ending(*ENDINGS, ".npy") and not os.path.isdir(path):
            return False
        if self._kind == "audio":
            return os.path.isdir(path) or probe.has_ending(*_LIST_ENDINGS, ".json")
        if os.path.exists(path):
            return os.sep in path or (bool(os.path.splitext(path)[1]) and not os.path.isdir(path))
        return probe.has_ending(*_LIST_ENDINGS) and len(path.split()) == 1 and "://" not in path

    def _manifest_options(self, path: str) -> TableOptions | None:
        """Return how to read `path` as a manifest, or None if it is a folder of inputs or has one on each line."""
        given, probe = self._options, Probe(path)
        if os.path.isdir(path):
            return given.table if given.table.format or is_corpus(path) else None
        table = with_likely_format(path, given.table)
        is_table = given.column or given.text_column or table.layout() or probe.has_table_ending
        return table if is_table or find_format(path, table) else None

    def _folder(self, folder: str) -> list[Input]:
        """Return an input for each fitting file below a folder that is not hidden, in the order of their paths."""
        paths, endings = [], FILE_ENDINGS[self._kind]
        for parent, folders, names in os.walk(folder, onerror=_raise):
            folders[:] = [name for name in folders if not name.startswith(".")]
            paths += [os.path.join(parent, n) for n in names if n.lower().endswith(endings) and not n.startswith(".")]
        if not paths:
            raise DataError(f"{folder}: has no files that end in {', '.join(endings[:4])} or the like. Check the path.")
        if self._kind == "text":
            return [file_input(path, NamedInput(path, functools.partial(read_text, path))) for path in sorted(paths)]
        return [self._single(path, None) for path in sorted(paths)]

    def _of_lines(self, place: str, first: int, lines: list[str], folder: str) -> list[Input]:
        """Return an input for each line. A relative path starts in the working folder, or else in `folder`."""
        numbered = [(f"{place}:{number}", line.strip()) for number, line in enumerate(lines, first)]
        if self._kind == "text":
            return [self._single(line, name) for name, line in numbered]
        return [self._single(line, name, folder) for name, line in numbered if line]

    def _single(self, text: str, name: str | None, folder: str | None = None) -> Input:
        """Return the input that is written as `text`: a path, a text, numbers or a JSON object."""
        is_file = self._kind == "audio" or text.lower().endswith(".npy")
        if is_file and not text.lstrip().startswith("{"):
            path = text if folder is None else find_file(text, ["", folder])
            read = functools.partial(_with_transcript, path) if self._with_transcripts else lambda: path
            return file_input(path, NamedInput(NamedInput.of(path, 0).name, read), text)
        item = NamedInput(name or NamedInput.of(text, 0).name, functools.partial(self._parse, text))
        return Input(item=item, shown=text, is_line=name is not None and self._kind == "text")

    def _parse(self, text: str) -> Any:
        """Return the values by key if the network has several and the text is a JSON object, or else the text."""
        head = self._trained.head
        if self._with_transcripts:
            raise DataError("has no transcript. List the inputs in a manifest.")
        if len(head.keys) < 2 or head.kind == "language model" or self._options.are_texts:
            return text
        try:
            return json.loads(text) if text.lstrip().startswith("{") else text
        except ValueError as error:
            if len(given_keys(self._trained)) == 1:
                return text
            raise DataError(f"is no JSON object ({error}). Put double quotes around keys and strings.") from None

    def read_stdin(self) -> Iterator[list[Input]]:
        """Yield the inputs on standard input as they arrive, so that a program can wait for the result of each."""
        read: Callable[[int], bytes] = sys.stdin.buffer.read1  # type: ignore[union-attr]
        content, first = read(_CHUNK_BYTES), 1
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            lines = stripped_lines(_STDIN_NAME, decode_text(_STDIN_NAME, content + sys.stdin.buffer.read()))
            yield self._of_lines(_STDIN_NAME, 1, lines, "")
            return
        if self._kind == "audio" and b"\0" in content and not self._with_transcripts:
            recording = Recording(_STDIN_NAME, content + sys.stdin.buffer.read())
            yield [Input(item=NamedInput(_STDIN_NAME, lambda: recording), shown=STDIN, file=_STDIN_NAME)]
            return
        while content:
            if end := content.rfind(b"\n") + 1:
                ready, content = content[:end].splitlines(), content[end:]
                yield [one for number, line in enumerate(ready, first) for one in self._of_bytes(number, line)]
                first += len(ready)
            if len(content) > 4 * LINE_LENGTH.value:
                raise DataError(f"{_STDIN_NAME}:{first}: " + LINE_LENGTH.exceeded("this line has"))
            more = read(_CHUNK_BYTES)
            content += more or (b"\n" if content else b"")

    def _of_bytes(self, number: int, line: bytes) -> list[Input]:
        name = f"{_STDIN_NAME}:{number}"
        try:
            return self._of_lines(_STDIN_NAME, number, [line.decode("utf-8-sig")], "")
        except UnicodeDecodeError:
            item = NamedInput(
                name, functools.partial(_raise, DataError("is not UTF-8 text. Convert it, as with iconv."))
            )
            return [Input(item=item, shown=line.decode(errors="replace"), is_line=self._kind == "text")]


def _with_transcript(path: str) -> tuple[str, str]:
    """Return a recording's path, and the text of the file beside it."""
    candidates = [Path(path).expanduser().with_suffix(ending) for ending in _TRANSCRIPT_ENDINGS]
    found = next(filter(Path.is_file, candidates), None)
    if found is None:
        raise DataError(f"there is no transcript {candidates[0]}. Write it there, or give a manifest.")
    return path, " ".join(read_text(str(found)).split())


def _raise(error: Exception) -> None:
    raise error
