"""Prepare a single recording or text as a corpus would, from the corpus's dict and without reading its sequences."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from tfengine.data.corpora.audio.features import AudioFeatures
from tfengine.data.corpora.audio.recordings import Recording, Samples
from tfengine.data.corpora.cleaners import Cleaner
from tfengine.data.corpora.manifest.columns import AudioColumn, Column, TextColumn
from tfengine.data.corpora.manifest.options import ManifestOptions
from tfengine.data.corpora.manifest.parts import PartOptions
from tfengine.data.corpora.manifest.tables import Row
from tfengine.data.corpora.specs import class_name
from tfengine.data.corpora.speech.librispeech import LibriSpeechOptions
from tfengine.data.corpora.speech.ogg_zip import OggZipOptions
from tfengine.data.corpora.text.lm import describe_text
from tfengine.data.corpora.text.lm_options import LmOptions
from tfengine.data.corpora.text.translation import TranslationOptions
from tfengine.data.corpora.vocabularies import Vocabulary, make_vocabulary
from tfengine.data.io.file_lists import list_files
from tfengine.data.options.dataset_options import dataset_option_errors
from tfengine.data.options.ordering import random_for_tag
from tfengine.data.ragged import Array
from tfengine.options import option_types, parse_options
from tfengine.tensor import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class RawKey:
    """How to prepare one key. `prepare` takes a `Recording` if there are `features`, and otherwise a string."""

    tensor: Tensor
    prepare: Callable[[Any], Array]
    vocabulary: Vocabulary | None = None
    features: AudioFeatures | None = None
    is_cell: bool = False
    """Whether it is read as a manifest's cell: white space is collapsed, and then the vocabulary encodes it."""
    column: str | None = None
    """The manifest's column. One text gives all keys of the same column, such as words and their spellings."""
    parts: PartOptions | None = None
    """The manifest's columns that name a part of a recording."""


def raw_keys(spec: Any) -> dict[str, RawKey]:
    """Return the keys of a dataset's dict that a corpus makes and no wrapper changes.

    A manifest's dict must already have its built `vocabularies`.
    """
    if not isinstance(spec, Mapping):
        return {}
    name = class_name(spec)
    if name in _CORPORA:
        with dataset_option_errors(spec.get("name") or name):
            return _CORPORA[name](spec)
    if name == "MultiProcDataset":
        return raw_keys(spec.get("dataset"))
    if name == "DistributeFilesDataset" and {"files", "get_sub_epoch_dataset"} <= spec.keys():
        with dataset_option_errors(spec.get("name") or name):
            return raw_keys(spec["get_sub_epoch_dataset"](list_files(spec["files"])[:1]))
    if name not in ("MetaDataset", "CombinedDataset"):
        return {}
    parts = {part: raw_keys(inner) for part, inner in spec.get("datasets", {}).items()}
    pairs = spec.get("data_map", {}).items()
    sources = pairs if name == "MetaDataset" else [(key, source) for source, key in pairs]
    found = {key: parts[part][own] for key, (part, own) in sources if own in parts.get(part, ())}
    return {key: replace(raw, tensor=raw.tensor.with_name(key)) for key, raw in found.items()}


def _parse_own_options(cls: type[T], spec: Mapping[str, Any]) -> T:
    """Parse the entries of `spec` that are fields of `cls`."""
    known = option_types(cls)  # type: ignore[arg-type]
    return parse_options(cls, {name: value for name, value in spec.items() if name in known})


def _seq_random(tag: str) -> np.random.Generator:
    return random_for_tag(0, 0, tag)


def _audio_key(key: str, features: AudioFeatures, *, is_input: bool = True) -> RawKey:
    def prepare(recording: Recording | Samples) -> Array:
        return features.compute(recording, recording.path, _seq_random)

    tensor = Tensor(key, shape=features.shape, available_for_inference=is_input)
    return RawKey(tensor, prepare, features=features)


def _text_key(key: str, vocabulary: Vocabulary, to_ids: Callable[[str], list[int]]) -> RawKey:
    tensor = Tensor(key, dim=len(vocabulary.labels), sparse=True, available_for_inference=key == "data")
    return RawKey(tensor, lambda text: np.array(to_ids(text), np.int32), vocabulary)


def _read_cell(column: Column, cell: str) -> Array:
    return column.read(Row("", 0, {column.name: cell}), "", _seq_random)


def _manifest_keys(spec: Mapping[str, Any]) -> dict[str, RawKey]:
    options, keys = replace(_parse_own_options(ManifestOptions, spec), augment=False), {}
    for key, given in options.keys.items():
        is_described = given.shape is not None or (given.dim and not given.sparse)
        column = options.make_column(key, list if is_described else options.read_tables, options.vocabularies or {})
        if isinstance(column, AudioColumn):
            raw = _audio_key(key, column.features, is_input=given.is_input(key))
            keys[key] = replace(raw, column=given.column, parts=given)
            continue
        tensor = Tensor(key, **column.description, available_for_inference=given.is_input(key))
        vocabulary = column.vocabulary if isinstance(column, TextColumn) else None
        read = functools.partial(_read_cell, column)
        keys[key] = RawKey(tensor, read, vocabulary, is_cell=True, column=given.column)
    return keys


def _speech_keys(audio: Mapping[str, Any] | None, vocabulary: Vocabulary | None, clean: Cleaner) -> dict[str, RawKey]:
    keys = {} if audio is None else {"data": _audio_key("data", AudioFeatures(audio, augment=False))}
    if vocabulary:
        keys["classes"] = _text_key("classes", vocabulary, lambda text: vocabulary.get_seq(clean(text)))
    return keys


def _ogg_zip_keys(spec: Mapping[str, Any]) -> dict[str, RawKey]:
    options = _parse_own_options(OggZipOptions, spec)
    vocabulary = None if options.targets is None else make_vocabulary(options.targets, "targets")
    return _speech_keys(options.audio, vocabulary, Cleaner("targets_post_process", options.targets_post_process))


def _librispeech_keys(spec: Mapping[str, Any]) -> dict[str, RawKey]:
    options = _parse_own_options(LibriSpeechOptions, spec)
    return _speech_keys(options.audio, options.vocabulary(), Cleaner("orth_post_process", options.orth_post_process))


def _lm_keys(spec: Mapping[str, Any]) -> dict[str, RawKey]:
    options = _parse_own_options(LmOptions, spec)
    vocabulary, clean = options.vocabulary(), Cleaner("orth_post_process", options.orth_post_process)
    start = options.start_label(vocabulary)

    def prepare(key: str, text: str) -> Array:
        ids = vocabulary.get_seq(clean(text.strip()))
        return np.array(ids if key == "data" else [start, *ids][:-1], options.dtype or "int32")

    tensors = describe_text(options, vocabulary)
    return {key: RawKey(x, functools.partial(prepare, key), vocabulary) for key, x in tensors.items()}


def _translation_keys(spec: Mapping[str, Any]) -> dict[str, RawKey]:
    options = _parse_own_options(TranslationOptions, spec)

    def side(key: str) -> RawKey:
        vocabulary, postfix = options.vocabulary(key), options.postfix(key)
        return _text_key(
            key, vocabulary, lambda text: vocabulary.get_seq_indices(vocabulary.split(text.strip() + postfix))
        )

    source = {"data": side("data")}
    return source if options.source_only else {**source, "classes": side("classes")}


_CORPORA: dict[str, Callable[[Mapping[str, Any]], dict[str, RawKey]]] = {
    "LibriSpeechCorpus": _librispeech_keys,
    "LmDataset": _lm_keys,
    "ManifestDataset": _manifest_keys,
    "OggZipDataset": _ogg_zip_keys,
    "TranslationDataset": _translation_keys,
}
