"""Compare the config with the one that a checkpoint was saved under, and decide whether a training may resume."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfengine.checkpoints.names import Start
from tfengine.checkpoints.training_state import TrainingState
from tfengine.config.digests import Digest, files_checksum, is_users_class
from tfengine.config.fingerprint import changed_paths, describe_changes, fingerprint, without_digests
from tfengine.config.keys.settings import RateSettings, Settings, known_keys
from tfengine.data import Dataset
from tfengine.data.corpora.memory.sources import is_hub_dataset
from tfengine.data.corpora.memory.table import hub_checksum
from tfengine.data.datasets.sequence import SequenceDataset
from tfengine.errors import CheckpointError, ConfigError
from tfengine.network.plan.planning import NetworkPlan
from tfengine.options import option_types

Setup = Mapping[str, str]
"""A short text for each setting, by its path, such as "network/output/n_out"."""
_FILES, _CLASS, _PRELOAD = "(files)", "(class)", "preload_from_files"
_RATE_KEYS = option_types(RateSettings).keys()
_MODEL_KEYS = {
    *("extern_data", "num_inputs", "num_outputs", "sparse_input", "default_input", "target", "behavior_version"),
    *("batch_invariant", "window", "context_window", "pretrained_model", "lora", _CLASS),
}
# Options of layers that act only on the training steps, on the initial values, or in a search.
_HARMLESS_IN_LAYER = re.compile(
    r"/(\w*dropout\w*|L2|trainable|loss_scale|param_variational_noise|recompute\w*|param_device|is_output_layer"
    r"|custom_param_importer|optimize_move_layers_out|beam_size|length_normalization|max_seq_len|filename|param_version"
    r"|loss_opts/use_normalized_loss|out_shape|suppress|suppress_first)$"
    r"|/(\w+_init|dropout_noise_shape)(/[^/]*)?$|/(load_on_init|updater_opts)/|/#"
)
_PLAIN_LSTM = re.compile(r"(native|standard|basic|cudnn)?lstm(p|2|block|blockfused)?")
# Options of datasets that leave the sequences as they are.
_HARMLESS_IN_DATASET = re.compile(
    r"/(name|seq_ordering|\w*random_seed\w*|num_workers|buffer_size|chunking\w*|min_chunk_size|estimated_num_seqs"
    r"|use_cache_manager|cache_byte_size|shared_audio)$"
)
_FEATURES = re.compile(r"/(audio|targets|columns|data_map|window|context_window|\w*(vocab|symbols|bpe)\w*)(/|$)")
_AUGMENTATION = re.compile(r"/(\w*augment\w*|random_permute|pre_process|speed\w*|column)(/|$)")


def training_setup(settings: Settings, namespace: Mapping[str, Any], datasets: Mapping[str, Dataset]) -> dict[str, str]:
    """Return the `Setup` of all settings and data files that affect a training. `namespace` is the config's globals."""
    values = {**vars(settings.network), **vars(settings.data), **vars(settings.update), **vars(settings.rates)}
    values["moving_average_decay"] = settings.update.moving_average_decay or None  # older states lack the key
    values["random_seed"] = settings.run.random_seed
    entries = (settings.checkpoints.preload_from_files or {}).items()
    for_training = {key: entry for key, entry in entries if entry.get("init_for_train")}
    # Only the path counts, since the preloaded checkpoint may be gone by the time that the run resumes.
    values[_PRELOAD] = str(Digest(for_training, {}, read_files=False)) if for_training else None
    if model := settings.checkpoints.pretrained_model:
        values["pretrained_model"] = model.identity
    classes = {name: x for name, x in namespace.items() if isinstance(x, type) and is_users_class(x)}
    values[_CLASS] = {name: cls for name, cls in classes.items() if hasattr(cls, "layer_class")}
    setup = _fingerprint(values, namespace)
    for name, dataset in datasets.items():
        if paths := dataset.source_files():
            shown = f"{paths[0]}, ..." if len(paths) > 1 else paths[0]
            setup[f"{name}/{_FILES}"] = f"{shown} ~{files_checksum(paths)}"
        elif isinstance(dataset, SequenceDataset) and is_hub_dataset(dataset.data):
            setup[f"{name}/{_FILES}"] = f"{len(dataset.data)} rows ~{hub_checksum(dataset.data)}"
    return setup


def network_setup(settings: Settings, namespace: Mapping[str, Any]) -> dict[str, str]:
    """Return the part of `training_setup` that describes the layers."""
    return _fingerprint({"network": settings.network.network}, namespace)


def _fingerprint(values: Mapping[str, Any], namespace: Mapping[str, Any]) -> dict[str, str]:
    # A function in the network may read these, which can change without a change of its meaning.
    steering = (known_keys() - _MODEL_KEYS) | {name for name in namespace if "dropout" in name.lower()}
    return fingerprint(values, namespace, steering)


@dataclass(frozen=True)
class SetupChanges:
    """The setup that a checkpoint has stored, the current one, and the `paths` at which they differ."""

    start: Start
    before: Setup
    now: Setup
    paths: list[str]

    @classmethod
    def since(cls, start: Start, state: TrainingState, now: Setup) -> "SetupChanges":
        """Compare the setup in the checkpoint's `state` with the current one."""
        before = state.setup
        if state.version < 3:  # it has no checksums and no rates, and "batch_invariant" had another default
            newer = (*_RATE_KEYS, _CLASS, _PRELOAD)
            now = {path: text for path, text in without_digests(now).items() if _root(path) not in newer}
            if before.get("batch_invariant") == "False":
                now["batch_invariant"] = "False"
            ends = [path for path, text in now.items() if text == "'end_label'" and before.get(path) == "0"]
            now |= dict.fromkeys(ends, "0")  # how `tfengine.blocks` wrote the end label then
        unknown = {path for path in before.keys() ^ now.keys() if _is_optional(path)}
        paths = [path for path in changed_paths(before, now) if path not in unknown] if before else []
        return cls(start, before, now, paths)

    def warning(self) -> str | None:
        """Return a warning that lists the changes, or None if only learning rates or preloads have changed."""
        if not (paths := [path for path in self.paths if _root(path) not in (*_RATE_KEYS, _PRELOAD)]):
            return None
        return "\n  ".join([f"the setup has changed since {self.start.prefix} was saved:", *self._lines(paths, 8)])

    def of_meaning(self, settings: Settings, plan: NetworkPlan) -> list[str]:
        """Return the changed paths that give the variables or the stored scores another meaning."""
        return [path for path in self.paths if self._alters_meaning(path, settings, plan)]

    def of_layers(self) -> list[str]:
        """Return the changed paths in the network that may alter what a layer computes."""
        paths = [path for path in self.paths if _root(path) == "network"]
        return [path for path in paths if self._alters_layer(path)]

    def refuse(self, settings: Settings, plan: NetworkPlan) -> None:
        """Raise if the run cannot resume from its own checkpoint after these changes, or would ignore one of them."""
        paths = [*self.of_meaning(settings, plan), *self._of_data_being_read()]
        if paths and not settings.checkpoints.accept_changed_setup:
            lines = [
                f"{self.start.prefix}: the network or the data has changed, so this checkpoint no longer fits:",
                *self._lines(list(dict.fromkeys(paths)), 2),
                'Undo that, or choose another "model". To resume all the same, pass ++accept_changed_setup True.',
            ]
            raise CheckpointError("\n  ".join(lines))
        self._refuse_ignored(settings)

    def _refuse_ignored(self, settings: Settings) -> None:
        """Raise if a changed key or an override would have no effect on the resumed run."""
        is_finished = 0 < settings.checkpoints.num_epochs <= self.start.epoch
        roots, overridden = set(map(_root, self.paths)) - {"ranks"}, settings.checkpoints.overridden
        ignored = overridden - known_keys() if roots - {"learning_rates"} else set()
        ignored |= overridden & roots
        if is_finished and ignored:
            raise ConfigError(
                f"++{min(ignored)} has no effect: {self.start.prefix} was trained with another value, and no epoch is "
                'left to train. Choose another "model", or raise "num_epochs".'
            )
        if _PRELOAD in roots and _PRELOAD in self.now:
            raise ConfigError(
                f'key "{_PRELOAD}": has changed since the training began, and it resumes from {self.start.prefix}. '
                'Choose another "model", or remove the entries with "init_for_train".'
            )
        is_listed = any(epoch <= self.start.epoch + 1 for epoch in settings.rates.listed)
        if is_listed and not is_finished and "learning_rate" in roots and "learning_rates" not in roots:
            raise ConfigError(
                f'key "learning_rate": has changed since {self.start.prefix} was saved, but the rate of epoch '
                f'{self.start.epoch + 1} comes from "learning_rates". Change that instead.'
            )

    def _lines(self, paths: list[str], most: int) -> list[str]:
        return describe_changes(self.before, self.now, paths, most)

    def _of_data_being_read(self) -> list[str]:
        """Return the changes to the training data that invalidate a position within an epoch."""
        if not self.start.is_within_epoch or "ranks" in self.paths:  # a config may give each rank its own part
            return []
        content = re.compile(rf"train(/{re.escape(_FILES)}|(/.*)?/(data|path|files|corpus_file))?")
        return [path for path in self.paths if content.fullmatch(path)]

    def _alters_meaning(self, path: str, settings: Settings, plan: NetworkPlan) -> bool:
        """Return whether a change affects a trained layer, the input features, or a dataset that ranks the epochs."""
        root = _root(path)
        if root == "network":
            return self._alters_layer(path) and self._is_of_trained_layer(path, plan)
        if root in _MODEL_KEYS:
            return not path.endswith("/available_for_inference")
        if _HARMLESS_IN_DATASET.search(path):
            return False
        if root == "train":
            return bool(_FEATURES.search(path)) and not _AUGMENTATION.search(path) and self._is_on_both_sides(root)
        owner = "/".join(path.split("/")[:2]) if root == "eval_datasets" else root
        name = owner.rpartition("/")[2]
        measures = [settings.checkpoints.best_epoch_measure or "", *settings.rates.measures]
        is_followed = name == "dev" or any(measure.startswith(f"{name}_") for measure in measures)
        return (
            is_followed
            and (root in ("dev", "eval_datasets") or path.endswith(_FILES))
            and self._is_on_both_sides(owner)
        )

    def _alters_layer(self, path: str) -> bool:
        return not (_HARMLESS_IN_LAYER.search(path) or self._is_other_lstm_layout(path))

    def _is_other_lstm_layout(self, path: str) -> bool:
        """Return whether the change only swaps one plain LSTM unit for another, which loading converts between.

        Their default forget biases must agree, or be set explicitly.
        """
        layer, _, option = path.rpartition("/")
        units = [side.get(path, "'lstm'").strip("'").lower() for side in (self.before, self.now)]
        if option != "unit" or not all(map(_PLAIN_LSTM.fullmatch, units)):
            return False
        is_cell = self.now.get(f"{layer}/class") == "'rnn_cell'"
        has_bias = {unit.startswith(("standard", "basic")) or (is_cell and "block" in unit) for unit in units}
        return len(has_bias) == 1 or f"{layer}/unit_opts/forget_bias" in self.now

    def _is_of_trained_layer(self, path: str, plan: NetworkPlan) -> bool:
        """Return whether `path` is in a layer that the training uses. Others, such as those of a search, may change."""
        layer = path.split("/")[1]
        is_used = any(used == layer or used.startswith(f"{layer}/") for used in plan.reached)
        return is_used or any(old.startswith(f"network/{layer}/") and old.endswith("/loss") for old in self.before)

    def _is_on_both_sides(self, owner: str) -> bool:
        """Return whether both setups have the dataset `owner`."""
        return all(any(f"{path}/".startswith(f"{owner}/") for path in side) for side in (self.before, self.now))


def _root(path: str) -> str:
    return path.partition("/")[0]


def _is_optional(path: str) -> bool:
    """Return whether a path is compared only if both setups have it.

    That holds for what `tfengine check` cannot know, and for classes that a config merely defines.
    """
    return path == "ranks" or path.endswith(_FILES) or path.startswith(_CLASS)
