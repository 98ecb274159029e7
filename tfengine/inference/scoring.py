"""Compute a loaded model's losses and its task's measures on any data."""

import glob
import logging
import os
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from tfengine.data import Dataset
from tfengine.data.corpora.corpus import prefix_errors, set_vocabularies
from tfengine.data.corpora.memory.sources import is_in_memory
from tfengine.data.corpora.memory.values import is_tokens, plain
from tfengine.data.corpora.specs import change_corpora
from tfengine.data.datasets.sequence import SequenceDataset
from tfengine.data.ragged import Array
from tfengine.errors import ConfigError, DataError, NetworkError
from tfengine.inference.batching import with_batch_size
from tfengine.inference.inference_model import InferenceModel
from tfengine.inference.measuring import Measurer, emit_pass
from tfengine.inference.python_inputs import PythonInputs
from tfengine.inference.search import sort_longest_first
from tfengine.runtime.datasets.input_specs import is_corpus_path
from tfengine.runtime.datasets.memory_data import manifest_on_data, manifest_on_file
from tfengine.runtime.feeding import make_provider
from tfengine.runtime.loss_totals import loss_fetches
from tfengine.runtime.passes import Pass
from tfengine.runtime.working_folder import anchored, callers_folder, working_in

log = logging.getLogger(__name__)
_NAME = "data"


class Scorer:
    """Adds the ops of the losses to a loaded model. Scoring changes no variable, and writes no file."""

    def __init__(self, trained: InferenceModel) -> None:
        self._trained, head = trained, trained.head
        self._plan = plan = trained.plan_for(None)
        self._job = with_batch_size(trained.job, plan)
        if not plan.losses and head.kind == "values":
            raise NetworkError('there is nothing to evaluate. Give a layer a loss, such as "loss": "ce".')
        self._losses = None
        if plan.losses:
            self._losses = emit_pass(trained.model_for(plan), lambda emitted: {"losses": loss_fetches(emitted)})

    def score(self, data: Any) -> dict[str, Any]:
        """Return the losses, as "score" and "error", and the fields of the task's measures."""
        trained, job = self._trained, self._job
        with closing(job.datasets.for_scoring(*self._named_spec(data))) as dataset:
            if trained.head.kind == "values":
                return self._score_losses(dataset)
            measures = Measurer(job, self._plan, dataset, "evaluate", trained).measure_with(trained)
            fields = self._with_classes_as_given(measures.fields)
            try:
                return {**self._score_losses(dataset), **fields}
            except DataError as error:  # the measures count a label that the model lacks as an error
                log.warning(f"the losses are left out: {str(error).partition(' To search without')[0]}")
                return fields

    def _with_classes_as_given(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Return the measures with their classes in the type that `predict` gives them."""
        if not fields.get("confusion"):
            return dict(fields)
        trained, target = self._trained, self._trained.head.target
        vocabulary = trained.inputs.vocabularies.get(target)
        values = dict(zip(vocabulary.labels if vocabulary else (), trained.label_values.get(target, ()), strict=False))
        are_numbers = not vocabulary or any(type(value) is int for value in values.values())

        def by_class(table: Mapping[str, Any]) -> dict[Any, Any]:
            numbers = {name: int(name) for name in table if are_numbers and name.removeprefix("-").isdecimal()}
            return {values.get(name, numbers.get(name, name)): entry for name, entry in table.items()}

        confusion = by_class({name: by_class(row) for name, row in fields["confusion"].items()})
        return {**fields, "per_class": by_class(fields["per_class"]), "confusion": confusion}

    def _score_losses(self, dataset: Dataset) -> dict[str, float]:
        if self._losses is None:
            return {}
        model, emitted, fetches = self._losses
        sort_longest_first(dataset, 1)
        provider = make_provider(dataset, None, self._plan, self._job.settings.data, {}, None)
        with Pass("evaluate", provider, emitted, model) as data_pass:
            for batch in data_pass:
                data_pass.record(batch, model.run(fetches, batch, data_pass.step_of_batch()))
        return {name.removeprefix("_"): value for name, value in data_pass.result.scores.named("").items()}

    def _named_spec(self, data: Any) -> tuple[str, Any]:
        """Return a name for `data`, and its description with absolute paths."""
        trained = self._trained
        settings, template = trained.job.settings.data, anchored(trained.inputs.manifest, trained.folder)
        if is_in_memory(data):
            inputs = PythonInputs(trained)
            if not template:
                return _NAME, self._as_sequences(data, inputs)
            unused = inputs.layout.columns.keys() - {*self._plan.data_keys, *trained.head.keys, trained.head.target}
            return _NAME, manifest_on_data(template, _NAME, data, inputs.layout, inputs.folder, unused)
        if not isinstance(data, str | os.PathLike):
            return _NAME, anchored(data, callers_folder())
        if isinstance(data, str) and data in settings.dataset_names():
            spec = getattr(settings, data) if data in ("train", "dev", "eval") else None
            spec = spec or (settings.eval_datasets or {})[data]
            if callable(spec):
                with working_in(trained.folder):
                    spec = change_corpora(spec, dict)
            return data, anchored(spec, trained.folder)
        path = os.path.join(callers_folder(), os.path.expanduser(data))
        if not (os.path.exists(path) or glob.glob(path)):
            names = "".join(f'"{name}", ' for name in settings.dataset_names())
            raise ConfigError(f'"{data}" is no file, and no dataset of the config. Give {names}a path or (X, y).')
        if not (template and is_corpus_path(path)):
            return _NAME, path
        return _NAME, manifest_on_file(template, path, PythonInputs(trained).layout)

    def _as_sequences(self, data: Any, inputs: PythonInputs) -> Dataset:
        """Convert data in memory as `predict` does, for a config that has no manifest."""
        head, converter = self._trained.head, self._trained.inputs
        keys = list(dict.fromkeys([*self._plan.data_keys, *head.keys, *({head.target} & converter.extern_data.keys())]))
        sources = dict.fromkeys(keys, head.target) if head.kind == "language model" else {key: key for key in keys}
        with prefix_errors(f'dataset "{_NAME}"'):
            found = inputs.layout.split(data, inputs.layout.columns.keys() - sources.values())
            columns = {key: self._arrays(key, found[source], inputs) for key, source in sources.items()}
        seqs = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        dataset = SequenceDataset(seqs, keys={key: converter.extern_data[key] for key in keys})
        vocabularies: Mapping[str, Any] = converter.vocabularies
        set_vocabularies(dataset, {key: vocabularies[key] for key in keys if key in vocabularies})
        return dataset

    def _arrays(self, key: str, values: Any, inputs: PythonInputs) -> list[Array]:
        converter, arrays = self._trained.inputs, []
        vocabulary, is_single = converter.vocabularies.get(key), not converter.extern_data[key].shape
        for number, value in enumerate(map(plain, inputs.column(key, values)), 1):
            with prefix_errors(f'row {number}, key "{key}"'):
                if vocabulary and is_single and isinstance(value, str):
                    value = vocabulary.get_seq_indices([value])[0]
                elif vocabulary and is_tokens(value):
                    value = np.array(vocabulary.get_seq_indices(getattr(value, "given", value)) + vocabulary.postfix)
                arrays.append(converter.prepare({key: inputs.value(key, value)}, [key])[key])
        return arrays
