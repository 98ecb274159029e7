"""OggZipDataset: zip archives of recordings, each with a list of its transcripts."""

import math
import os
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, final

from tfengine.data.corpora.cleaners import Cleaner
from tfengine.data.corpora.corpus import files_of_options, init_corpus_options
from tfengine.data.corpora.speech.archives import Archive
from tfengine.data.corpora.speech.base import SpeechCorpus, SpeechOptions, Utterance
from tfengine.data.corpora.vocabularies import make_vocabulary
from tfengine.data.io.file_content import parse_literal, read_text
from tfengine.data.io.shards import files_in, find_shards
from tfengine.data.io.tag_files import read_tag_list
from tfengine.data.options.dataset_options import dataset_option_errors
from tfengine.errors import DataError, OptionError

_EXAMPLE = '[{"text": "one two", "duration": 1.5, "file": "a.ogg"}]'


@dataclass(frozen=True, kw_only=True)
class OggZipOptions(SpeechOptions):
    """The options of OggZipDataset. The manual explains each."""

    path: str | Sequence[str]
    targets: Any
    targets_post_process: Any = None
    content_name: str | Sequence[str] | None = None
    resolve_symlink_for_name: bool = False
    segment_file: str | None = None
    zip_audio_files_have_name_as_prefix: bool = True


def _is_unpacked(path: str) -> bool:
    """Return whether `path` is a folder of recordings with its list beside it, rather than a folder of archives."""
    return os.path.isdir(path) and (os.path.exists(f"{path.rstrip('/')}.txt") or not files_in(path, [".zip"]))


@final
class OggZipDataset(SpeechCorpus):
    """Reads zip archives NAME.zip, each with recordings in NAME/ and a list of transcripts in NAME.txt."""

    has_orth = True

    def __init__(self, **options: Any) -> None:
        self._given = given = init_corpus_options(self, OggZipOptions, options)
        with dataset_option_errors(self.name):
            self._clean = Cleaner("targets_post_process", given.targets_post_process)
            self._set_up(given, None if given.targets is None else make_vocabulary(given.targets, "targets"))
        self._option_files = files_of_options(options, self.vocabularies)
        self.labels["orth"] = [chr(byte) for byte in range(256)]

    def own_files(self) -> list[str]:
        sources = {utterance.source for utterance in self._utterances}
        return [*super().own_files(), *sorted(source for source in sources if source.endswith(".txt.gz"))]

    def _target_text(self, text: str) -> str:
        return self._clean(text)

    def _list_utterances(self) -> list[Utterance]:
        utterances = [item for part in self._archives() for item in self._read_list(*part)]
        if path := self._given.segment_file:
            tags = set(read_tag_list(path))
            utterances = [utterance for utterance in utterances if utterance.tag in tags]
            if not utterances:
                raise DataError(f"{path}: lists no sequence of {self._given.path}. Write one tag on each line.")
        return utterances

    def _archives(self) -> Iterator[tuple[Archive, str, str | None]]:
        """Yield each archive, the name of its content, and the path of its list if that lies outside the archive."""
        given = self._given
        if isinstance(given.path, str) and _is_unpacked(given.path):
            folder, name = os.path.split(given.path.rstrip("/"))
            if given.content_name or given.resolve_symlink_for_name:
                raise OptionError("path", "is a folder, so content_name and resolve_symlink_for_name do not apply.")
            yield Archive(folder, is_zip=False), name, os.path.join(folder, f"{name}.txt")
            return
        paths = find_shards(given.path, [".zip", ".txt.gz"])
        names = given.content_name or [self._name_of(path) for path in paths]
        names = [names] * len(paths) if isinstance(names, str) else names
        if len(names) != len(paths):
            raise OptionError("content_name", f'has {len(names)} names. Give one for each of {len(paths)} in "path".')
        parts = list(zip(paths, names, strict=True))
        lists = {name: path for path, name in parts if path.endswith(".txt.gz")}
        archives = [(path, name) for path, name in parts if not path.endswith(".txt.gz")]
        if unused := lists.keys() - {name for _, name in archives}:
            raise OptionError("path", f"{lists[min(unused)]} has no zip archive of the same name. Add that.")
        for path, name in archives:
            yield Archive(path, is_zip=True), name, lists.get(name)

    def _name_of(self, path: str) -> str:
        name = os.path.basename(os.path.realpath(path) if self._given.resolve_symlink_for_name else path)
        return os.path.splitext(name.removesuffix(".gz"))[0]

    def _read_list(self, archive: Archive, name: str, outside: str | None) -> Iterator[Utterance]:
        """Yield the utterances of one archive, from its own list or from the file `outside`."""
        source = outside or archive.place(f"{name}.txt")
        if not outside and f"{name}.txt" not in archive.names():
            raise DataError(f'{archive.path}: has no list {name}.txt. If it was renamed, set "content_name".')
        text = read_text(outside) if outside else archive.read_text(f"{name}.txt")
        entries = parse_literal(source, text, _EXAMPLE)
        if not isinstance(entries, list) or not entries:
            raise DataError(f"{source}: holds {reprlib.repr(entries)}. Write a list such as {_EXAMPLE}.")
        prefix = f"{name}/" if self._given.zip_audio_files_have_name_as_prefix else ""
        for number, entry in enumerate(entries, 1):
            match entry:
                case {"text": str(words), "duration": float(seconds) | int(seconds)} if 0 <= seconds < math.inf:
                    file, tag = entry.get("file"), entry.get("seq_name", entry.get("file"))
                    if isinstance(tag, str) and (isinstance(file, str) or not self._audio):
                        yield Utterance(tag, words, int(seconds * 100), archive, f"{prefix}{file}", source)
                        continue
            raise DataError(f"{source}: entry {number} is {reprlib.repr(entry)}. Write entries as in {_EXAMPLE}.")
