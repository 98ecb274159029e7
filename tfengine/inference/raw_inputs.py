"""Turn what a user hands to `predict` into the arrays that the config's datasets would give."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tfengine.config.keys.extern_data import declared_extern_data
from tfengine.data import Dataset
from tfengine.data.base.labels import check_vocabulary
from tfengine.data.corpora.audio.recordings import ENDINGS, Recording, Samples
from tfengine.data.corpora.detokenizer import vocabulary_from_names, vocabulary_of
from tfengine.data.corpora.manifest.columns import ColumnOptions, ValueColumn
from tfengine.data.corpora.manifest.tables import Row
from tfengine.data.corpora.memory.values import recording_from_samples
from tfengine.data.corpora.raw_inputs import RawKey, raw_keys
from tfengine.data.corpora.specs import class_name
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.corpora.vocabularies.built import BuiltVocabulary
from tfengine.data.options.dataset_options import DatasetOptions
from tfengine.data.ragged import Array, Seq
from tfengine.errors import ConfigError, DataError, OptionError, UserError
from tfengine.runtime.datasets.input_specs import dataset_specs, input_specs
from tfengine.runtime.datasets.loaded_labels import LabelNames
from tfengine.runtime.datasets.memory_data import is_manifest
from tfengine.runtime.job import Job
from tfengine.tensor import Tensor, TensorDict

log = logging.getLogger(__name__)


def readable_datasets(job: Job) -> Iterator[Dataset]:
    """Yield those of the config's datasets that can be opened. A model is often used without its data."""
    for name, spec in dataset_specs(job.settings).items():
        try:
            yield job.datasets.for_reading(name, spec, has_targets=False)
        except (UserError, OSError) as error:
            log.debug(f'dataset "{name}" cannot be read: {error}')


class InputConverter:
    """Converts raw inputs to arrays, by the feature options and vocabularies of the config's datasets.

    For recordings and text, the datasets' own files need not exist.
    """

    def __init__(self, job: Job) -> None:
        self.raw: dict[str, RawKey] = {}
        self._why_not_raw = "no dataset of the config makes it from recordings or text"
        window = job.settings.data.context_window
        named = input_specs(job.settings, job.datasets.stored_inputs)
        specs = [job.datasets.with_role(spec, "look", name) for name, spec in named]
        self.manifest = specs[0] if specs and is_manifest(specs[0]) else None
        """The dict of the manifest that inputs are read as, with the model's vocabularies."""
        for spec in specs:
            if isinstance(spec, Mapping) and class_name(spec) == "PostprocessingDataset":
                self._why_not_raw = "a PostprocessingDataset changes it"
                break
            if self.raw.keys() >= {job.settings.network.default_input, job.settings.network.target}:
                break
            self.raw = raw_keys(spec) | self.raw
        if specs and isinstance(specs[0], Mapping):
            window = specs[0].get("context_window", window)
        self.context = DatasetOptions(context_window=window).context()
        self.vocabularies = {key: raw.vocabulary for key, raw in self.raw.items() if raw.vocabulary}
        self.extern_data = self._describe(job)
        if not self.raw:
            self._borrow_labels(job)

    def _describe(self, job: Job) -> TensorDict:
        """Return the data keys and shapes: as the config declares them, or else as its datasets give them."""
        try:
            if declared := declared_extern_data(job.settings.network):
                return declared
        except OptionError as error:
            raise ConfigError(f'key "{error.option}": {error.problem}') from None
        has_others = any(
            isinstance(spec, Mapping) and set(spec.get("data_map", ())) - set(self.raw)
            for spec in dataset_specs(job.settings).values()
        )
        if (has_others or not self.raw) and (dataset := next(readable_datasets(job), None)):
            return job.datasets.describe(dataset)
        if not self.raw and (stored := job.datasets.stored_inputs):
            return TensorDict(stored.extern_data)
        if not self.raw:
            raise ConfigError(
                'key "extern_data": is not set, and no dataset can be read. Describe the data, as in '
                '{"data": {"dim": 40}}.'
            )
        return TensorDict({key: raw.tensor for key, raw in self.raw.items()})

    def _borrow_labels(self, job: Job) -> None:
        """Take vocabularies from the label names of the first readable dataset that has any."""
        sparse = {key: x.dim for key, x in self.extern_data.items() if x.sparse}
        if not sparse:
            return
        for dataset in readable_datasets(job):
            for key, names in dataset.labels.items():
                if key in sparse and len(names) == sparse[key] and (vocabulary := vocabulary_of(dataset, key)):
                    self.vocabularies.setdefault(key, vocabulary)
            if self.vocabularies:
                return

    def use_labels(self, labels: Mapping[str, LabelNames]) -> None:
        """Use the model's labels in place of a dataset's. Raise if a vocabulary in the config disagrees with them."""
        for key, (names, owner) in labels.items():
            if key in self.raw and (vocabulary := self.raw[key].vocabulary):
                check_vocabulary(f'key "{key}"', vocabulary, names, owner)
            elif self.extern_data[key].sparse and len(names) == self.extern_data[key].dim:
                known = self.vocabularies.get(key)
                self.vocabularies[key] = known if known and known.labels == names else vocabulary_from_names(names)

    def prepare(self, item: Any, keys: Sequence[str], *, is_one_text: bool = False) -> Seq:
        """Return the unpadded array of each of `keys` for one input, which is a dict if there are several keys.

        A single input gives all keys with `is_one_text`, or if they come from one column.
        """
        given = self.by_key(item, keys, is_one_text=is_one_text)
        return {key: self.with_context(key, self._prepare(key, given[key])) for key in keys}

    def by_key(self, item: Any, keys: Sequence[str], *, is_one_text: bool = False) -> Mapping[str, Any]:
        """Return the part of one input that each of `keys` is made from."""
        filled_keys = keys if is_one_text or self.share_a_column(keys) else keys[:1]
        given = item if isinstance(item, Mapping) else dict.fromkeys(filled_keys, item)
        if set(given) != set(keys):
            example = ", ".join(f'"{key}": ...' for key in keys)
            count = "1 key" if len(keys) == 1 else f"{len(keys)} keys"
            raise DataError(f"the network reads {count}. Give a dict {{{example}}}.")
        return given

    def audio_key(self, keys: Sequence[str]) -> str | None:
        """Return the one of `keys` that is made from a recording, or None if there are none or several."""
        found = [key for key in keys if key in self.raw and self.raw[key].features]
        return found[0] if len(found) == 1 else None

    def prepare_prompt(self, key: str, text: str) -> list[int]:
        """Return the labels of the beginning of a text: without an end label, and with its white space as it is."""
        vocabulary, raw = self.vocabularies.get(key), self.raw.get(key)
        if vocabulary is None:
            return self._prepare(key, text).tolist() if text.strip() else []
        encode = raw.prepare if raw and not raw.is_cell else lambda text: np.array(vocabulary.get_seq(text), np.int32)
        ids = _prepare_text(encode, text, vocabulary).tolist()
        return ids if vocabulary.end_label_id is None else ids[: -max(len(vocabulary.postfix), 1)]

    def share_a_column(self, keys: Sequence[str]) -> bool:
        """Return whether all keys are made from the same column of a manifest."""
        columns = {self.raw[key].column if key in self.raw else None for key in keys}
        return len(columns) == 1 and None not in columns

    def with_context(self, key: str, values: Array) -> Array:
        """Pad `values` [T, ...] with the zero frames that the config's `context_window` adds to this key."""
        sides = self.context.get(key)
        return np.pad(values, [sides, *[(0, 0)] * (values.ndim - 1)]) if sides else values

    def _prepare(self, key: str, item: Any) -> Array:
        """Convert a recording, a text, a .npy file or numbers to the array of one key."""
        tensor, raw = self.extern_data[key], self.raw.get(key)
        item = os.fspath(item) if isinstance(item, os.PathLike) else item
        is_array_file = isinstance(item, str) and item.lower().endswith(".npy")
        if raw and raw.features and (audio := item if isinstance(item, Samples) else as_recording(item)):
            return raw.prepare(audio)
        if not isinstance(item, str) or is_array_file:
            return _parse_numbers(tensor, item)
        if item.lower().endswith(ENDINGS) and os.path.isfile(item):
            wanted = "text" if key in self.vocabularies else f"numbers or a .npy file, as {self._why_not_raw}"
            raise DataError(f'is a recording, but the key "{key}" takes {wanted}.')
        if raw:
            return _prepare_text(raw.prepare, item, raw.vocabulary)
        if vocabulary := self.vocabularies.get(key):
            return _parse_numbers(
                tensor, _prepare_text(lambda text: np.array(vocabulary.get_seq(text), np.int32), item, None)
            )
        try:
            np.array(item.split(), float)
        except ValueError:
            raise DataError(f'the key "{key}" takes numbers or a .npy file, as {self._why_not_raw}.') from None
        return _parse_numbers(tensor, item)


def _prepare_text(prepare: Callable[[str], Array], text: str, vocabulary: Vocabulary | None) -> Array:
    """Return the label ids of a text. Warn of unknown symbols or raise, with a hint if only their case is wrong."""
    is_expected = isinstance(vocabulary, BuiltVocabulary) and vocabulary.has_trained_unknown
    unknown = vocabulary.unknown_label_id if vocabulary and not is_expected else None

    def hint() -> str:
        for other in (text.upper(), text.lower()):
            with suppress(DataError):
                if unknown not in np.atleast_1d(prepare(other)).tolist():
                    return f'Did you mean "{other}"?'
        return "Use the symbols of the training data."

    try:
        ids = prepare(text)
    except DataError as error:  # its remedy is to change the vocabulary, for which it is too late
        problem, has_remedy, _ = str(error).partition(" Correct the text")
        raise DataError(f"{problem} {hint()}" if has_remedy else problem) from None
    if unknown is not None and (count := int((ids == unknown).sum())):
        symbols = "symbol" if count == 1 else "symbols"
        log.warning(f"{text}: has {count} {symbols} that the vocabulary lacks. {hint()}")
    return ids


def _parse_numbers(tensor: Tensor, cell: Any) -> Array:
    """Convert numbers, a string of them or a .npy file to an array that fits `tensor`, as a manifest does."""
    facts = {"shape": tensor.shape, "dim": tensor.dim, "sparse": tensor.sparse and bool(tensor.dim)}
    options = ColumnOptions(column=tensor.name, dtype=tensor.dtype, **facts)  # type: ignore[arg-type]
    cell = cell if isinstance(cell, str) else np.asarray(cell).tolist()
    try:
        column = ValueColumn(tensor.name, options, [], set())
        return column.read(Row("", 0, {tensor.name: cell}), "", lambda _: np.random.default_rng(0))
    except DataError as error:
        raise DataError(str(error).replace(', or the column\'s "shape"', "")) from None


def as_recording(item: Any) -> Recording | None:
    """Return the recording that a path or `(samples, sample_rate)` stands for, or None if `item` gives features."""
    item = os.fspath(item) if isinstance(item, os.PathLike) else item
    if isinstance(item, str):
        return None if item.lower().endswith(".npy") else Recording(os.path.expanduser(item))
    if isinstance(item, Recording):
        return item
    return recording_from_samples(item) if isinstance(item, tuple) else None


def refuse_empty(seq: Seq) -> None:
    if not all(values.size for values in seq.values()):
        raise DataError("is empty. Give at least one symbol or frame.")


def pad_batch(seqs: Sequence[Seq], extern_data: TensorDict) -> dict[str, Any]:
    """Pad sequences with zeros to arrays [B, ...] by key, with "<key>_seq_lens" [B], as the provider does."""
    batch: dict[str, Any] = {}
    for key in seqs[0]:
        rows, tensor = [seq[key] for seq in seqs], extern_data[key]
        shape = [max(sizes) for sizes in zip(*(row.shape for row in rows), strict=True)]
        batch[key] = np.zeros([len(rows), *shape], object if tensor.dtype == "string" else tensor.dtype)
        for number, row in enumerate(rows):
            batch[key][(number, *map(slice, row.shape))] = row
        if tensor.dynamic_dims:
            batch[f"{key}_seq_lens"] = np.array([row.shape[tensor.shape.index(None)] for row in rows], np.int32)
    return batch
