"""The base class of OggZipDataset and LibriSpeechCorpus, which read recordings with transcripts."""

import abc
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.corpora.audio.features import AudioFeatures
from tfengine.data.corpora.audio.recordings import Header
from tfengine.data.corpora.corpus import (
    naming_seq_in_errors,
    set_vocabularies,
)
from tfengine.data.corpora.speech.archives import Archive
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.options.curriculum import Stage, parse_stages
from tfengine.data.ragged import Array
from tfengine.errors import OptionError
from tfengine.options import check_range
from tfengine.tensor import TensorDict


@dataclass(frozen=True, kw_only=True)
class SpeechOptions:
    """The options that both speech corpora have."""

    audio: Mapping[str, Any] | None
    augment: bool = True
    use_cache_manager: bool = False
    fixed_random_subset: int | float | None = None
    fixed_random_subset_seed: int = 42
    epoch_wise_filter: Mapping[Any, Mapping[str, Any]] | None = None

    def __post_init__(self) -> None:
        check_range(self, "fixed_random_subset", "fixed_random_subset_seed", least=0, below=2**32)


class Utterance(NamedTuple):
    """One recording and its transcript. `file` is its name in `archive`, and `source` is the list that names it."""

    tag: str
    text: str
    sort_length: int
    archive: Archive
    file: str
    source: str
    subset: str = ""


class SpeechCorpus(Dataset):
    """A corpus of recordings. It gives features as "data", labels as "classes", and the transcript as "raw".

    A subclass defines `_list_utterances`. Its constructor calls `_set_up`, and sets `_option_files`.
    """

    block_size = 256
    stage_class: ClassVar[type[Stage]] = Stage
    has_orth: ClassVar[bool] = False
    """Whether the transcript's bytes are a key too."""
    _option_files: list[str]

    def _set_up(self, options: SpeechOptions, targets: Vocabulary | None) -> None:
        """Build the feature extraction and the list of utterances. `targets` is the vocabulary of "classes"."""
        self.targets = targets
        set_vocabularies(self, {"classes": targets} if targets else {})
        self._audio = None if options.audio is None else AudioFeatures(options.audio, options.augment)
        self._stages = parse_stages(options.epoch_wise_filter, self.stage_class)
        self._own_order_options = ["epoch_wise_filter"] if self._stages else []
        self._utterances = _random_subset(self._list_utterances(), options)
        self._headers = np.zeros((len(self._utterances), 2), np.int64)

    @abc.abstractmethod
    def _list_utterances(self) -> list[Utterance]:
        """Read the lists of the corpus, and return all of its utterances."""

    def _target_text(self, text: str) -> str:
        """Return the transcript as the vocabulary should encode it."""
        return text

    def own_files(self) -> list[str]:
        archives = [utterance.archive.path for utterance in self._utterances if utterance.archive.is_zip]
        loose = [utterance for utterance in self._utterances if not utterance.archive.is_zip]
        lists = [re.sub(r":\d+$", "", utterance.source) for utterance in loose]
        recordings = [utterance.archive.place(utterance.file) for utterance in loose if self._audio]
        return [*archives, *lists, *self._option_files, *recordings]

    def describe(self) -> TensorDict:
        keys: dict[str, dict[str, Any]] = {"data": {"shape": self._audio.shape}} if self._audio else {}
        if self.targets:
            keys["classes"] = {"dim": len(self.targets.labels), "sparse": True}
        if self.has_orth:
            keys["orth"] = {"dim": 256, "sparse": True, "dtype": "uint8"}
        keys["raw"] = {"shape": (), "dtype": "string"}
        return TensorDict({key: {**axes, "available_for_inference": key == "data"} for key, axes in keys.items()})

    def get_total_num_seqs(self) -> int:
        return len(self._utterances)

    def source_of(self, index: int) -> str:
        return self._utterances[index].source

    def text_of(self, index: int, key: str) -> str:
        return self._target_text(self._utterances[index].text)

    def corpus_tags(self, indices: Array) -> list[str]:
        return [self._utterances[index].tag for index in indices.tolist()]

    def read_seq(self, index: int) -> dict[str, Array]:
        utterance = self._utterances[index]
        with naming_seq_in_errors(self, index):
            seq = self._text_keys(utterance.text)
            if self._audio:
                recording = utterance.archive.recording(utterance.file)
                seq["data"] = self._audio.compute(recording, utterance.tag, self.seq_random)
        return seq

    def _text_keys(self, text: str) -> dict[str, Array]:
        seq = {"raw": np.array(text, object)}
        if self.has_orth:
            seq["orth"] = np.frombuffer(text.encode(), np.uint8)
        if self.targets:
            seq["classes"] = np.array(self.targets.get_seq(self._target_text(text)), np.int32)
        return seq

    def corpus_lengths(self, indices: Array) -> dict[str, Array]:
        if self._audio and not self._audio.has_plain_lengths:
            return super().corpus_lengths(indices)
        lengths = [self._lengths(index) for index in indices.tolist()]
        return {key: np.array([seq[key] for seq in lengths], np.int64) for key in self.get_data_keys()}

    def _lengths(self, index: int) -> dict[str, int]:
        """Return each key's length for one sequence, from the audio header and without computing features."""
        utterance = self._utterances[index]
        with naming_seq_in_errors(self, index):
            lengths = {key: values.size for key, values in self._text_keys(utterance.text).items()}
            if self._audio:
                if not self._headers[index].any():
                    self._headers[index] = utterance.archive.recording(utterance.file).header()
                perturbation = self._audio.perturbation(utterance.tag, self.seq_random)
                lengths["data"] = self._audio.num_frames(Header(*self._headers[index].tolist()), perturbation)
        return lengths

    @functools.cached_property
    def _listed_sizes(self) -> Array:
        return np.array([utterance.sort_length for utterance in self._utterances], np.int64)

    def _default_sort_lengths(self) -> Array:
        return self._listed_sizes

    def _select_seqs(self, order: Array, epoch: int) -> Array:
        """Apply the `epoch_wise_filter` of this epoch."""
        for first, last, stage in self._stages:
            if first <= epoch <= last and not self.placement.whole:
                order = stage.apply(order, self._listed_sizes, [utterance.subset for utterance in self._utterances])
        return order


def _random_subset(utterances: list[Utterance], options: SpeechOptions) -> Sequence[Utterance]:
    """Return the utterances of `fixed_random_subset`, which is a count or a fraction."""
    size = options.fixed_random_subset
    if not size:
        return utterances
    count = int(size * len(utterances) if size < 1 else size)
    if not count:
        raise OptionError("fixed_random_subset", f"{size} of {len(utterances)} sequences is none. Raise it.")
    chosen = np.random.RandomState(options.fixed_random_subset_seed).permutation(len(utterances))[:count]
    return [utterances[index] for index in chosen.tolist()]
