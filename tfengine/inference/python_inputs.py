"""Tell one input of the Python API from many, and bring each into a form that `InputConverter` takes."""

import functools
import logging
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfengine.data.corpora.corpus import prefix_errors
from tfengine.data.corpora.manifest.columns import cell_text
from tfengine.data.corpora.memory.sources import (
    HubColumn,
    Layout,
    Values,
    first_value,
    is_frame,
    is_hub_dataset,
    is_in_memory,
)
from tfengine.data.corpora.memory.table import label_cells
from tfengine.data.corpora.memory.values import (
    is_decoded_audio,
    is_sequence,
    is_tokens,
    plain,
    to_array,
    to_recording,
    with_feature_axis,
)
from tfengine.errors import DataError
from tfengine.inference.inference_model import InferenceModel
from tfengine.inference.named_inputs import NamedInput, name_in_list
from tfengine.runtime.datasets.memory_data import layout_of
from tfengine.runtime.working_folder import callers_folder

log = logging.getLogger(__name__)
_READ_THE_FILE = "Read the file and pass its texts as a list or a data frame, or run tfengine predict on it."


class PythonInputs:
    """Converts what one call was given. Relative paths start in the caller's working folder at that time."""

    def __init__(self, trained: InferenceModel) -> None:
        self._trained, self._converter, self.folder = trained, trained.inputs, callers_folder()
        head, job = trained.head, trained.job
        keys = [head.target] if head.kind == "language model" else head.keys
        self._main_key = job.settings.network.default_input if job.settings.network.default_input in keys else keys[0]
        template = self._converter.manifest or {"columns": {key: {} for key in self._converter.extern_data}}
        layout = layout_of(template, job.settings.network, head.target, job.datasets.stored_inputs)
        self.layout: Layout = replace(layout, input=self._main_key)
        """The columns of all keys."""

    def split(self, inputs: Any, also: Collection[str] = ()) -> tuple[list[NamedInput], bool]:
        """Return the inputs, and whether a single one was given. They may have values for the keys in `also`."""
        keys = list(dict.fromkeys([*self._trained.head.keys, *also]))
        with prefix_errors("the inputs"):
            if is_frame(inputs) or is_hub_dataset(inputs) or self._is_dict_of_columns(inputs):
                items, is_one = self._rows(inputs, keys), False
            else:
                is_one = self._is_one(inputs)
                items = [inputs] if is_one else list(np.asarray(inputs) if hasattr(inputs, "iloc") else inputs)
        read = [functools.partial(self._converted, item, keys) for item in items]
        return [NamedInput(name_in_list(item, at), read[at]) for at, item in enumerate(items)], is_one

    def main_value(self, value: Any) -> Any:
        """Call `value` for the key of the main input."""
        return self.value(self._main_key, value)

    def value(self, key: str, value: Any) -> Any:
        """Return the value of one key with an absolute path, with its tokens as a text, or with its feature axis."""
        is_path_object = isinstance(value, os.PathLike)
        value, raw = plain(value), self._converter.raw.get(key)
        if isinstance(value, str):
            path = os.path.join(self.folder, os.path.expanduser(value) if "\0" not in value else value)
            if value.lower().endswith(".npy") or (raw and raw.features):
                return path
            if key in self._converter.vocabularies:
                if is_path_object:
                    raise DataError(f"is a path, but the model takes a text. {_READ_THE_FILE}")
                if os.path.splitext(value)[1] and os.path.isfile(path):
                    log.warning(f"{value}: names a file, but is taken as a text. {_READ_THE_FILE}")
            return value
        if is_decoded_audio(value):
            return value if isinstance(value, tuple) else to_recording(value, self.folder)
        # Numbers that the training has read through a vocabulary are no label ids.
        if key in self._trained.label_values or (is_tokens(value) and key in self._converter.vocabularies):
            return cell_text(label_cells([value])[0])
        shape = self._converter.extern_data[key].shape
        return with_feature_axis(to_array(value), shape) if self._may_lack_feature_axis(key) else value

    def column(self, key: str, values: Values) -> Values:
        """Return a column with the names of its `ClassLabel`, if the model has names for that key."""
        has_names = isinstance(values, HubColumn) and values.class_names and key in self._converter.vocabularies
        return label_cells(values) if has_names else values

    def _may_lack_feature_axis(self, key: str) -> bool:
        """Return whether the key has one feature, and is no waveform: bare samples would not tell their rate."""
        raw = self._converter.raw.get(key)
        return self._converter.extern_data[key].shape[-1:] == (1,) and not (raw and raw.features)

    def _is_one(self, inputs: Any) -> bool:
        if isinstance(inputs, str | Mapping) or is_decoded_audio(inputs) or not isinstance(inputs, Iterable):
            return True
        if hasattr(inputs, "ndim"):
            return not self._is_batch(self._main_key, inputs)
        # A tuple of numbers is a recording with a mistake, which is reported later.
        return isinstance(inputs, tuple) and bool(inputs) and isinstance(plain(inputs[-1]), int | float)

    def _is_batch(self, key: str, values: Any) -> bool:
        """Return whether a list or an array has an entry for each of several inputs."""
        if not is_sequence(values) or is_decoded_audio(values):
            return False
        first, shape = first_value(values), self._converter.extern_data[key].shape
        if isinstance(first, str | Mapping) or is_decoded_audio(first):
            return True
        rank = getattr(values, "ndim", 1) if first is None else 1 + np.ndim(first)
        if rank == len(shape) and self._may_lack_feature_axis(key):
            return len(first if is_sequence(first) else values) != 1
        return rank > len(shape)

    def _is_dict_of_columns(self, inputs: Any) -> bool:
        if not (isinstance(inputs, Mapping) and is_in_memory(inputs)):
            return False
        names = [self._main_key, self.layout.columns.get(self._main_key), *inputs]
        name = next(name for name in names if name in inputs)
        return self._is_batch(str(name) if name in self._converter.extern_data else self._main_key, inputs[name])

    def _rows(self, data: Any, keys: Sequence[str]) -> list[Any]:
        """Return the inputs in a table. Its columns have the names of the keys, or those of the training data."""
        head = self._trained.head
        needed = [head.target] if head.kind == "language model" else head.keys
        optional = self.layout.columns.keys() - needed
        found = self.layout.split_inputs(data, optional)
        self.layout.check(found, optional)
        names = {key: self.layout.columns.get(key, key) for key in (needed if needed != head.keys else keys)}
        columns = {key: self.column(key, found[name]) for key, name in names.items() if name in found}
        if len({names[key] for key in columns}) == 1:
            return list(next(iter(columns.values())))
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _converted(self, item: Any, keys: Sequence[str]) -> Any:
        if isinstance(item, Mapping) and not is_decoded_audio(item) and not item.keys() <= set(keys):
            (item,) = self._rows([item], keys)
        if isinstance(item, Mapping) and not is_decoded_audio(item):
            return {key: self.value(key, value) for key, value in item.items()}
        return self.main_value(item)
