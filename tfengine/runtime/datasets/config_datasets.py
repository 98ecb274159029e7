"""Open the datasets that a config names, with the defaults that its other keys give them."""

import functools
import logging
import os
from contextlib import suppress
from typing import Any, Literal

from tfengine.checkpoints.names import Start, list_checkpoints
from tfengine.checkpoints.selection.start import inference_start, training_start
from tfengine.checkpoints.stored_inputs import StoredInputs, find_inputs, write_inputs
from tfengine.checkpoints.vocabularies import Vocabularies, find_vocabularies, keep_vocabularies, preloaded_vocabulary
from tfengine.config.checks.output_paths import outputs_of, refuse_outputs_among
from tfengine.config.keys.extern_data import declared_extern_data
from tfengine.config.keys.settings import Settings
from tfengine.data import Dataset, init_dataset
from tfengine.data.corpora.detokenizer import vocabulary_from_names
from tfengine.data.corpora.memory.table import MemoryTable
from tfengine.data.corpora.raw_inputs import raw_keys
from tfengine.data.corpora.specs import assign_role, change_corpora, manifests_that_build, training_vocabularies
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.corpora.vocabularies.built import BuiltVocabulary
from tfengine.data.datasets.sequence import SequenceDataset
from tfengine.data.factory import holds_dicts
from tfengine.data.placement import ALONE, EVERY_SEQ, Placement
from tfengine.distributed import DistributedContext
from tfengine.errors import CheckpointError, ConfigError, UserError
from tfengine.network.plan.planning import NetworkPlan
from tfengine.runtime.datasets.input_specs import is_corpus_path, spec_of_path
from tfengine.runtime.datasets.loaded_labels import loaded_labels
from tfengine.runtime.datasets.memory_data import is_manifest
from tfengine.runtime.datasets.model_labels import ModelLabels, check_targets_are_complete
from tfengine.tensor import TensorDict

log = logging.getLogger(__name__)
Use = Literal["training", "evaluation", "forward", "search", "dump", "look"]
_KEYS = ("train", "dev", "eval")
_INFERENCE = ("forward", "search", "look")


class Datasets:
    """Creates and closes the datasets of one task. `placement` applies only to the training set."""

    def __init__(self, settings: Settings, placement: Placement = ALONE, labels: ModelLabels | None = None) -> None:
        self._settings, self._placement, self.labels = settings, placement, labels or ModelLabels()
        self._vocabularies: Vocabularies = {}
        self._are_vocabularies_stored = self._are_inputs_stored = False
        self._made: list[Dataset] = []
        self._training: Dataset | None = None
        self._scored: list[Dataset] = []

    def close(self) -> None:
        """End the worker processes of all datasets made here."""
        for dataset in self._made:
            dataset.close()

    def for_training(self) -> Dataset:
        """Open the dataset "train", with chunking and augmentation."""
        if str(self._settings.data.cache_size or 0) != "0":
            log.warning('key "cache_size" is not supported: the operating system alone caches files. Set it to "0".')
        dataset = self._training = self._make_named("train", "training", chunked=True)
        return dataset

    @property
    def has_built_vocabularies(self) -> bool:
        """True if a manifest opened so far builds its vocabulary from the training data."""
        return bool(self._vocabularies)

    def take_preloaded_vocabularies(self, plan: NetworkPlan, train: Dataset, context: DistributedContext) -> bool:
        """Replace each built vocabulary by that of the checkpoint which its variables are preloaded from.

        Return True if one was replaced. The datasets are then closed, and the caller must open `train` again.
        """
        if not (taken := context.from_rank_0(lambda: self._preloaded_vocabularies(plan, train))):
            return False
        self._vocabularies = {**self._vocabularies, **taken}
        self.close()
        self._made.clear()
        return True

    def _preloaded_vocabularies(self, plan: NetworkPlan, train: Dataset) -> Vocabularies:
        """Return the vocabularies of preloaded checkpoints that differ from the built ones. Empty for a resumed run."""
        if list_checkpoints(self._settings.checkpoints.model):
            return {}
        names = {}  # a wrapper may give a manifest's key another name
        for key, used in train.vocabularies.items():
            alike = [name for name, built in self._vocabularies.items() if built.labels == used.labels]
            if alike and isinstance(used, BuiltVocabulary):
                names[key] = max(alike, key=lambda name: (self._vocabularies[name] is used, name == key))
        taken, start = {}, training_start(self._settings.checkpoints)
        for key, labels in loaded_labels(plan, self._settings, start, names).items():
            if key in names and (built := self._vocabularies[names[key]]).labels != labels.names:
                taken[names[key]] = preloaded_vocabulary(key, built.recipe, labels.names, labels.owner)
                log.info(f'the vocabulary of "{key}" is that of {labels.owner}, since its variables come from there')
        return taken

    def store_labels(self) -> None:
        """Write the vocabularies and labels beside the model.

        Call it on rank 0, after all checks of the run's start and before its first checkpoint.
        """
        model = self._settings.checkpoints.model
        if self._vocabularies and not self._are_vocabularies_stored:
            keep_vocabularies(model, self._vocabularies)
            self._are_vocabularies_stored = True
        self.labels.store(model)
        if not self._are_inputs_stored:
            write_inputs(model, self._inputs_to_store())
            self._are_inputs_stored = True

    def _inputs_to_store(self) -> StoredInputs | None:
        """Return what only training data in memory tells of the model's inputs and targets."""
        spec = self._settings.data.train
        if is_manifest(spec) and isinstance(table := spec.get("path"), MemoryTable):
            return table.inferred
        if not isinstance(self._training, SequenceDataset) or declared_extern_data(self._settings.network):
            return None
        fields = ("shape", "dtype", "sparse", "dim", "available_for_inference")
        tensors = self._training.describe().items()
        return StoredInputs(extern_data={key: {name: getattr(x, name) for name in fields} for key, x in tensors})

    @functools.cached_property
    def stored_inputs(self) -> StoredInputs | None:
        """What the training has stored of its data in memory."""
        return find_inputs(self._settings.checkpoints, training=False)

    def for_evaluation(self) -> dict[str, Dataset]:
        """Open "dev", "eval" and the `eval_datasets`, by name."""
        data = self._settings.data
        names = [name for name in ("dev", "eval") if getattr(data, name)]
        datasets = {name: self._make_named(name, "evaluation", chunked=data.chunk_eval) for name in names}
        for name, spec in (data.eval_datasets or {}).items():
            datasets[name] = self._make(spec, "evaluation", {"name": name})
        self._scored += datasets.values()
        return datasets

    def for_forward(self) -> Dataset:
        return self._for_inference(self._settings.output.forward_data, "forward")

    def for_search(self) -> Dataset:
        return self._for_inference(self._settings.output.search_data, "search")

    def for_measuring(self, spec: Any) -> Dataset:
        """Open a dataset as for a search, so that its references may have labels which the model lacks."""
        dataset = self._make_chosen("measure_data", spec, "search")
        self.labels.apply_to(dataset)
        return dataset

    def for_scoring(self, name: str, spec: Any) -> Dataset:
        """Like `for_measuring`, for any dataset in the place of "dev". The caller closes it."""
        data = self._settings.data
        windows = {key: value for key in ("window", "context_window") if (value := getattr(data, key))}
        dataset = self._make(spec, "search", {"name": name, **windows})
        self._made.pop()
        self.labels.apply_to(dataset)
        return dataset

    def for_priors(self) -> Dataset:
        """Open "train" with its order, partition and chunking, but without augmentation."""
        return self._make_named("train", "evaluation", chunked=True)

    def for_dump(self) -> Dataset:
        """Open `dump_data`, with whole sequences and without augmentation."""
        return self._make_chosen("dump_data", self._settings.output.dump_data, "dump")

    def for_reading(self, name: str, spec: Any, *, has_targets: bool) -> Dataset:
        """Open a dataset in order to inspect it. This needs no checkpoint, and writes nothing."""
        return self._make_chosen(name, spec, "dump" if has_targets else "look")

    def describe(self, dataset: Dataset) -> TensorDict:
        """Return the data keys and shapes of the training data, or of `dataset` if the training data is unavailable."""
        if dataset is not self._training and self._settings.data.train:
            try:
                return TensorDict(self._train_for_reference.describe())
            except (UserError, OSError) as error:
                log.info(f'"extern_data" comes from dataset "{dataset.name}", as "train" cannot be read: {error}')
        return TensorDict(dataset.describe())

    def settle_labels(self, plan: NetworkPlan, context: DistributedContext) -> None:
        """Give all datasets opened so far the labels of the model that `plan` describes. All ranks must call it."""
        settings = self._settings
        initializes = settings.run.task == "initialize_model"
        if self._training or initializes:
            start = functools.partial(training_start, settings.checkpoints)
            self.labels.settle_for_training(plan, settings, start, self._training, context)
        else:
            self.labels.settle_for_inference(plan, settings, self._start_if_any, self._labels_of_train, context)
        for dataset in self._made:
            self.labels.apply_to(dataset)
        for dataset in filter(None, (self._training, *self._scored)):
            check_targets_are_complete(plan, dataset)

    def model_vocabulary(self, key: str) -> Vocabulary | None:
        """Return the vocabulary of a key: the training data's if available, or else one made from the stored labels.

        Call `settle_labels` first.
        """
        stored = self.labels.by_key.get(key)
        with suppress(UserError, OSError):  # a model is often used where its training data is not
            raw = raw_keys(self.with_role(self._settings.data.train, "look", "train")).get(key)
            if raw and raw.vocabulary and (not stored or raw.vocabulary.labels == list(stored.names)):
                return raw.vocabulary
        return vocabulary_from_names(stored.names) if stored else None

    def model_end_labels(self, plan: NetworkPlan) -> dict[str, int]:
        """Return, by key, the end labels that the plan lacks and the model's vocabularies give.

        Call `settle_labels` first. A label that only looks like an end label never overrides a number in the config.
        """
        found = {}
        for key, is_assumed in plan.unknown_ends.items():
            if vocabulary := self.model_vocabulary(key):
                found[key] = vocabulary.likely_end_label_id if is_assumed else vocabulary.end_label_id
        return {key: label for key, label in found.items() if label is not None}

    def _start_if_any(self) -> Start:
        """Return the checkpoint for inference, or an empty `Start`.

        A task that needs one reports its absence itself.
        """
        try:
            return inference_start(self._settings.checkpoints)
        except CheckpointError:
            return Start(None, 0)

    @functools.cached_property
    def _train_for_reference(self) -> Dataset:
        return self._make_named("train", "evaluation", chunked=False)

    def _labels_of_train(self) -> dict[str, list[str]]:
        """Return the training data's label names by key, without reading a corpus.

        The result is empty if no open dataset has names to compare, or if "train" is unavailable.
        """
        keys = {key for dataset in self._made for key in dataset.labels if dataset.label_names(key)}
        if not keys or not self._settings.data.train:
            return {}
        try:
            if raw := raw_keys(self.with_role(self._settings.data.train, "look", "train")):
                return {key: entry.vocabulary.labels for key, entry in raw.items() if entry.vocabulary}
            return {key: names for key in keys if (names := self._train_for_reference.label_names(key))}
        except (UserError, OSError) as error:
            log.debug(f'dataset "train" cannot be read for its labels: {error}')
            return {}

    def _for_inference(self, spec: Any, use: Use) -> Dataset:
        if spec == "eval" and not self._settings.data.eval:
            raise ConfigError(f'there is no data to {use}. Set the key "eval", or pass ++{use}_data dev or a file.')
        return self._make_chosen(f"{use}_data", spec, use)

    def _make_chosen(self, key: str, spec: Any, use: Use) -> Dataset:
        """Open `spec`, which is the name of one of the config's datasets, or the path or the dict of another."""
        others = self._settings.data.eval_datasets or {}
        if isinstance(spec, str) and spec in others and not (spec in _KEYS and getattr(self._settings.data, spec)):
            return self._make(others[spec], use, {"name": spec})
        if spec in _KEYS:
            return self._make_named(spec, use, chunked=False)
        if is_corpus_path(spec):
            needs_target = key not in ("search_data", "forward_data")
            spec = spec_of_path(os.fspath(spec), self._settings, self.stored_inputs, needs_target=needs_target)
        return self._make(spec, use, {"name": key})

    def _make_named(self, name: str, use: Use, *, chunked: bool) -> Dataset:
        """Open the dataset under the key "train", "dev" or "eval"."""
        data = self._settings.data
        spec = getattr(data, name)
        if not spec and not holds_dicts(spec):  # one rank's list may be empty
            raise ConfigError(
                f'key "{name}": is not set. Give a dict such as {{"class": "HDFDataset", "files": [...]}}.'
            )
        defaults = {
            key: getattr(data, key) for key in ("window", "context_window", "min_chunk_size", "chunking_variance")
        }
        if use != "search":  # it sorts by itself, and has to know the corpus order
            defaults["seq_ordering"] = data.batching if name == "train" else "sorted"
        defaults["chunking"] = data.chunking if chunked else None
        return self._make(spec, use, {"name": name} | {key: value for key, value in defaults.items() if value})

    def _make(self, spec: Any, use: Use, defaults: dict[str, Any]) -> Dataset:
        """Open a dataset, and refuse to continue if one of the task's outputs would overwrite its files."""
        spec = self.with_role(spec, use, defaults["name"])
        placement = {"training": self._placement, "forward": EVERY_SEQ, "search": EVERY_SEQ}.get(use, ALONE)
        dataset = init_dataset(spec, None, defaults, placement=placement)
        self._made.append(dataset)
        settings = self._settings
        keys = {**vars(settings.run), **vars(settings.network), **vars(settings.checkpoints), **vars(settings.output)}
        role = f'a file of dataset "{dataset.name}"'
        refuse_outputs_among(outputs_of(keys, settings.run.task), dataset.source_files(), role)
        return init_dataset(dataset, {"chunking": None}) if use in _INFERENCE else dataset

    def with_role(self, spec: Any, use: Use, name: str) -> Any:
        """Return a dataset's dict with the model's vocabularies filled in, and with augmentation only for training."""
        spec = change_corpora(spec, dict)  # calls the functions in it, once
        for manifest in manifests_that_build(spec):
            self._vocabularies = self._vocabularies or self._find_vocabularies(use)
            for key, recipe in manifest.recipes.items():
                if key not in self._vocabularies or self._vocabularies[key].recipe != recipe:
                    raise ConfigError(
                        f'dataset "{name}", key "{key}": the model has no such vocabulary. "vocab" must be '
                        'as in the training data, when training began. To change it, choose a new "model".'
                    )
        training, is_inference = use == "training", use in _INFERENCE
        role = functools.partial(assign_role, training=training, inference=is_inference, built=self._vocabularies)
        return change_corpora(spec, role)

    def _find_vocabularies(self, use: Use) -> Vocabularies:
        """Load the vocabularies of the checkpoint that `use` starts from, or build them for a new model."""
        build = functools.partial(training_vocabularies, self._settings.data.train)
        settings = self._settings.checkpoints
        training = use == "training" or (use == "evaluation" and self._settings.run.task == "train")
        try:
            start = training_start(settings) if training else inference_start(settings)
        except CheckpointError:
            if use not in ("dump", "look"):
                raise
            start = Start(None, 0)
        return find_vocabularies(settings, start, build, training=training)
