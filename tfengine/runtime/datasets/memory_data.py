"""Replace the data in memory that a config holds by manifests, with the config's columns or with inferred ones."""

import dataclasses
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from tfengine.checkpoints.names import list_checkpoints
from tfengine.checkpoints.stored_inputs import StoredInputs, find_inputs
from tfengine.config import Config
from tfengine.config.keys.settings import CheckpointSettings, NetworkSettings, read_group
from tfengine.data.corpora.corpus import prefix_errors
from tfengine.data.corpora.formats import with_likely_format
from tfengine.data.corpora.manifest.columns import ColumnOptions
from tfengine.data.corpora.manifest.survey import survey
from tfengine.data.corpora.manifest.tables import TableOptions
from tfengine.data.corpora.memory.column_options import KeyUse, infer_columns, manifest_columns
from tfengine.data.corpora.memory.sources import Layout, is_hub_dataset, is_in_memory, is_rows, numeric_names
from tfengine.data.corpora.memory.table import MemoryTable, make_table
from tfengine.data.corpora.specs import class_name
from tfengine.data.datasets.sequence import SequenceDataset
from tfengine.data.options.dataset_options import dataset_option_errors
from tfengine.errors import ConfigError, UserError
from tfengine.network.protocol.registry import Registry
from tfengine.options import parse_options
from tfengine.runtime.datasets.network_keys import key_uses, main_target
from tfengine.runtime.working_folder import callers_folder, current_folder

Spec = Mapping[str, Any]
DATASET_KEYS = ("train", "dev", "eval", "search_data", "forward_data", "measure_data", "dump_data")
_OF_ROWS = ("path", "split", "target_path", "seq_list_filter_file", "seq_order_seq_lens_file")
_OF_FILE = (*_OF_ROWS, "tag_column", *(field.name for field in dataclasses.fields(TableOptions)))
_OF_TRAINING = ("name", "seq_ordering", "partition_epoch", "repeat_epoch", "epoch_wise_filter", "chunking")


def is_manifest(spec: Any) -> bool:
    """Return whether a dataset is given as the dict of a manifest."""
    return isinstance(spec, Mapping) and class_name(spec) == "ManifestDataset" and "columns" in spec


def manifest_of(inputs: StoredInputs) -> dict[str, Any]:
    """Return the dict of a manifest with the stored columns and no rows."""
    return {"class": "ManifestDataset", "path": os.devnull, "columns": manifest_columns(inputs.columns)}


def manifest_on_file(template: Spec, path: str, layout: Layout, optional: Collection[str] = ()) -> dict[str, Any]:
    """Return the dict of a manifest that reads all of another file as `template` reads its own.

    If the template has no file, the columns are found as in data in memory. Those of the `optional` keys may lack.
    """
    spec = {**_without(template, (*_OF_ROWS, *_OF_TRAINING)), "path": path}
    if template.get("path") != os.devnull:
        return spec
    options = with_likely_format(path, TableOptions())
    table = survey(path, options, list(layout.columns.values()), "tfengine init --input")
    with prefix_errors(path):
        names = layout.find_names({name: column.cells for name, column in table.columns.items()}, optional)
    columns = {key: {**spec["columns"][key], "column": names.get(name, name)} for key, name in layout.columns.items()}
    return {**spec, **table.options.layout(), "columns": columns}


def layout_of(template: Spec, network: NetworkSettings, target: str | None, inputs: StoredInputs | None) -> Layout:
    """Return the columns of a manifest's dict."""
    columns = {key: options.get("column", key) for key, options in template["columns"].items()}
    source = network.default_input if network.default_input in columns else next(iter(columns))
    return Layout(columns=columns, input=source, target=target, feature_names=inputs.feature_names if inputs else None)


def manifest_on_data(
    template: Spec, name: str, data: Any, layout: Layout, folder: str, optional: Iterable[str] = ()
) -> dict[str, Any]:
    """Return the dict of a manifest that reads data in memory as `template` reads its file.

    Relative paths in the data start in `folder`. The data may lack the `optional` keys.
    """
    with dataset_option_errors(name):
        keys = [parse_options(ColumnOptions, {"column": key, **x}) for key, x in template["columns"].items()]
    with prefix_errors(f'dataset "{name}"'):
        table = make_table(name, layout.split(data, set(optional)), keys, folder)
    return {**_without(template, _OF_FILE), "path": table}


def _without(spec: Spec, options: Iterable[str]) -> dict[str, Any]:
    return {name: value for name, value in spec.items() if name not in options}


def adopt_memory_data(config: Config, registry: Registry) -> None:
    """Turn each of the config's datasets that is data in memory into a manifest."""
    values, more = config.typed_dict, config.typed_dict.get("eval_datasets")
    more = dict(more) if isinstance(more, Mapping) else {}
    specs = {key: values[key] for key in DATASET_KEYS if values.get(key) is not None}
    specs |= {f"eval_datasets/{name}": spec for name, spec in more.items()}
    if not any(is_in_memory(spec["path"] if _has_path(spec) else spec) for spec in specs.values()):
        return
    try:
        adoption = _Adoption(config, registry, specs)
    except ConfigError:  # a bad key, which the caller reports when it validates them all
        return
    for name, spec in adoption.manifests().items():
        if name in DATASET_KEYS:
            values[name] = spec
        else:
            more[name.partition("/")[2]] = spec
            values["eval_datasets"] = more


def _has_path(spec: Any) -> bool:
    """Return whether a manifest's dict has something else than files as its `path`."""
    if not is_manifest(spec) or (path := spec.get("path")) is None:
        return False
    is_list_of_files = isinstance(path, list | tuple) and all(isinstance(x, str | os.PathLike) for x in path)
    return not (is_list_of_files or isinstance(path, str | os.PathLike))


class _Adoption:
    """Decides which of a config's datasets `specs` become manifests, and with which columns."""

    def __init__(self, config: Config, registry: Registry, specs: Mapping[str, Any]) -> None:
        self._config, self._specs = config, specs
        self._network, self._checkpoints = read_group(config, NetworkSettings), read_group(config, CheckpointSettings)
        self._uses = key_uses(self._network, registry)
        self._target = main_target(self._network, self._uses)
        own = {**specs, **{key: spec for key, spec in config.replaced.items() if key in specs}}
        self._templates = {name: spec for name, spec in own.items() if is_manifest(spec)}
        """The manifests that the config has, or had before its overrides."""
        stored = find_inputs(self._checkpoints, training=config.value("task", "train") == "train")
        self._inputs = stored if stored and stored.columns and not self._templates else None

    def manifests(self) -> dict[str, Spec]:
        """Return the new dict of each dataset that changes."""
        data = {name: spec for name, spec in self._specs.items() if is_in_memory(spec)}
        if not (self._inputs or ("train" in data and not self._stays("train", data["train"]))):
            data = {name: spec for name, spec in data.items() if not self._stays(name, spec)}
        if data and not (self._templates or self._inputs):
            self._inputs = self._infer(data)
        data |= {name: spec["path"] for name, spec in self._specs.items() if _has_path(spec)}
        made: dict[str, Any] = {name: self._manifest(name, spec) for name, spec in data.items()}
        train, dev = self._templates.get("train", {}), self._templates.get("dev", {})
        is_split = "split" in train and "split" in dev and not _has_path(train) and train["path"] == dev["path"]
        if is_split and "train" in made and "dev" not in made and "dev" not in self._config.overrides:
            made["train"]["split"] = train["split"]
            made["dev"] = {**_without(dev, _OF_FILE), "path": made["train"]["path"], "split": dev["split"]}
        return made

    def _manifest(self, name: str, data: Any) -> dict[str, Any]:
        if name in self._templates:
            template = self._templates[name]
        elif self._inputs:
            template = manifest_of(self._inputs)
        else:
            template = _without(next(iter(self._templates.values())), _OF_TRAINING)
        layout = layout_of(template, self._network, self._target, self._inputs)
        optional = [key for key, use in self._uses.items() if not use.is_input and name.endswith("_data")]
        folder = callers_folder() if name.partition("/")[0] in self._config.overrides else current_folder()
        spec = manifest_on_data(template, name, data, layout, folder, optional)
        if _has_path(self._specs[name]):  # all its options are meant for this data
            return {**template, "path": spec["path"]}
        if name == "train":
            table: MemoryTable = spec["path"]
            table.inferred = self._inputs
            if not self._config.typed_dict.get("batching"):  # arrays are often sorted by class
                spec.setdefault("seq_ordering", "random")
        return spec

    def _stays(self, name: str, data: Any) -> bool:
        """Return whether the data is a sequence of dicts whose arrays the network can take as they are."""
        if not is_rows(data) or is_manifest(self._config.replaced.get(name)):
            return False
        if is_hub_dataset(data) and any(type(x).__name__ == "Audio" for x in data.features.values()):
            return False
        try:
            tensors = SequenceDataset(data).describe()
        except UserError:
            return any(use.declared for use in self._uses.values())  # it reports its error when it is opened
        has_input = any(use.is_input and key in tensors for key, use in self._uses.items())
        is_declared = any(use.declared for use in self._uses.values())
        source = self._uses[self._network.default_input]
        # A language model may have nothing but its target.
        if not (has_input or tensors.keys() <= self._uses.keys() or (is_declared and not source.declared)):
            return False
        if name == "train" and self._target and self._target not in tensors and self._network.network:
            return False
        for key in tensors.keys() & {self._network.default_input, self._target}:
            use, tensor = self._uses[key], tensors[key]
            if use.declared:
                fits = (tensor.dtype == "string") == (use.declared.dtype == "string")
            else:
                lacks_size = tensor.sparse and not (tensor.dim or use.has_size or self._network.network is None)
                fits = tensor.dtype not in ("string", "bool") and not (lacks_size and name == "train")
            if not fits:
                return False
        return True

    def _infer(self, data: Mapping[str, Any]) -> StoredInputs:
        """Infer the columns from the first of the datasets, which is "train" if that is among them."""
        source, first = self._network.default_input, next(iter(data.values()))
        layout = Layout(columns={key: key for key in self._uses}, input=source, target=self._target)
        inputs = first[0] if isinstance(first, tuple) else None
        if inputs is not None and numeric_names(inputs) and not layout.names_a_column_of(inputs):
            layout = replace(layout, feature_names=numeric_names(inputs))
        tables = []
        for name, spec in data.items():
            needed = {source} if name.endswith("_data") else {source, self._target}
            with prefix_errors(f'dataset "{name}"'):
                tables.append(layout.split(spec, self._uses.keys() - needed))
        # Ids mean the same as in the datasets and checkpoints that were made without these columns.
        others = [spec for name, spec in self._specs.items() if name not in data and spec not in DATASET_KEYS]
        keeps_ids = bool(others or list_checkpoints(self._checkpoints.model))
        uses: dict[str, KeyUse] = {k: replace(x, keeps_ids=keeps_ids) for k, x in self._uses.items() if k in tables[0]}
        with prefix_errors(f'dataset "{next(iter(data))}"'):
            columns, widened = infer_columns(tables[0], uses, source, tables[1:])
        return StoredInputs(columns=columns, widened=widened, feature_names=layout.feature_names)
