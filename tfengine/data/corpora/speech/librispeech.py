"""LibriSpeechCorpus: the corpus as it is distributed, in folders or as one zip archive for each subset."""

import glob
import os
import re
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, final

from tfengine.data.corpora.cleaners import Cleaner
from tfengine.data.corpora.corpus import files_of_options, init_corpus_options
from tfengine.data.corpora.speech.archives import Archive
from tfengine.data.corpora.speech.base import SpeechCorpus, SpeechOptions, Utterance
from tfengine.data.corpora.vocabularies import Vocabulary, make_vocabulary
from tfengine.data.io.file_content import split_lines
from tfengine.data.options.curriculum import LibriSpeechStage
from tfengine.data.options.dataset_options import dataset_option_errors
from tfengine.errors import DataError, OptionError


@dataclass(frozen=True, kw_only=True)
class LibriSpeechOptions(SpeechOptions):
    """The options of LibriSpeechCorpus. The manual explains each."""

    path: str
    prefix: str
    targets: Literal["bpe", "chars"] | Mapping[str, Any] | Vocabulary | None = None
    bpe: Mapping[str, Any] | None = None
    chars: Mapping[str, Any] | None = None
    orth_post_process: Any = None
    use_zip: bool = False
    use_ogg: bool = False
    seq_tag_format: str = "%(subdir)s-%(speaker)i-%(chapter)i-%(seq)04i"

    def vocabulary(self) -> Vocabulary | None:
        """Make the vocabulary from whichever of `targets`, `bpe` and `chars` is given."""
        given = [name for name in ("bpe", "chars") if getattr(self, name) is not None]
        if not given and not isinstance(self.targets, str):
            return None if self.targets is None else make_vocabulary(self.targets, "targets")
        if len(given) != 1 or self.targets not in (None, *given):
            raise OptionError("targets", 'give exactly one vocabulary, as a dict in "targets", "bpe" or "chars".')
        kind = "BytePairEncoding" if given == ["bpe"] else "CharacterTargets"
        return make_vocabulary({"class": kind, **getattr(self, given[0])}, given[0])

    def tag(self, subset: str, speaker: int, chapter: int, number: int) -> str:
        try:
            return self.seq_tag_format % {"subdir": subset, "speaker": speaker, "chapter": chapter, "seq": number}
        except (KeyError, TypeError, ValueError):
            raise OptionError("seq_tag_format", f'write it like "{LibriSpeechOptions.seq_tag_format}".') from None


@final
class LibriSpeechCorpus(SpeechCorpus):
    """Reads the LibriSpeech subsets in `path` whose names begin with `prefix`."""

    stage_class = LibriSpeechStage

    def __init__(self, **options: Any) -> None:
        self._given = given = init_corpus_options(self, LibriSpeechOptions, options)
        with dataset_option_errors(self.name):
            self._set_up(given, given.vocabulary())
        self._option_files = files_of_options(options, self.vocabularies)

    def _list_utterances(self) -> list[Utterance]:
        """Parse all transcript files, and return their utterances sorted by subset, speaker, chapter and number."""
        given = self._given
        found: dict[tuple[str, int, int, int], Utterance] = {}
        clean = Cleaner("orth_post_process", given.orth_post_process)
        for archive, subset, name in self._transcripts():
            source = archive.place(name)
            for number, line in enumerate(split_lines(archive.place(name), archive.read_text(name)), 1):
                if not line.strip():
                    continue
                match = re.fullmatch(r"(\d+)-(\d+)-(\d+)(?:\s+(.*))?", line.strip())
                if not match:
                    raise DataError(f'{source}:{number}: found {reprlib.repr(line)}. Write it like "19-198-0001 TEXT".')
                speaker, chapter, seq = int(match[1]), int(match[2]), int(match[3])
                key, text = (subset, speaker, chapter, seq), clean(match[4] or "")
                if key in found:
                    raise DataError(f"{source}:{number}: {found[key].source} has the same name. Remove one of them.")
                file = f"{subset}/{speaker}/{chapter}/{speaker}-{chapter}-{seq:04d}.flac"
                if given.use_ogg:
                    file += ".ogg"
                if given.use_zip:
                    file = f"LibriSpeech/{file}"
                found[key] = Utterance(given.tag(*key), text, len(text), archive, file, f"{source}:{number}", subset)
        if not found:
            layout = "*.zip" if given.use_zip else "*/SPEAKER/CHAPTER/*.trans.txt"
            raise DataError(
                f'{given.path}: has no transcripts in {given.prefix}{layout}. Check "path", "prefix" and "use_zip".'
            )
        return [found[key] for key in sorted(found)]

    def _transcripts(self) -> Iterator[tuple[Archive, str, str]]:
        """Yield the archive, subset and name of each transcript file."""
        root, prefix = self._given.path, glob.escape(self._given.prefix)
        if not self._given.use_zip:
            archive = Archive(root, is_zip=False)
            for name in sorted(glob.glob(f"{prefix}*/*/*/*.trans.txt", root_dir=root)):
                yield archive, name.split("/")[0], name
            return
        for file in sorted(glob.glob(f"{prefix}*.zip", root_dir=root)):
            archive, subset = Archive(os.path.join(root, file), is_zip=True), file.removesuffix(".zip")
            for name in archive.names():
                if name.startswith(f"LibriSpeech/{subset}/") and name.endswith(".trans.txt"):
                    yield archive, subset, name
