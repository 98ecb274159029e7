"""Reach the corpora in a dataset's dict, however deep they are nested, before any of them is made."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from tfengine.data.corpora import CLASSES
from tfengine.data.corpora.manifest import ManifestDataset
from tfengine.data.corpora.manifest_options import ManifestOptions
from tfengine.data.dataset import Dataset
from tfengine.data.datasets.file_lists import list_files
from tfengine.data.seq_store import blaming
from tfengine.errors import DataError
from tfengine.options import option_types, parse_options

Change = Callable[[dict[str, Any]], dict[str, Any]]
_MAKER = "get_sub_epoch_dataset"


def change_corpora(spec: Any, change: Change) -> Any:
    """A copy of `spec` with `change` applied to the dict of each corpus. Functions that give a dataset are called."""
    if callable(spec) and not isinstance(spec, type):
        return change_corpora(spec(), change)
    if isinstance(spec, Dataset):
        _refuse_own_vocabulary(spec)
    if not isinstance(spec, Mapping):
        return spec
    if class_name(spec) in CLASSES:
        return change(dict(spec))
    changed = dict(spec)
    for name, value in spec.items():
        if name == _MAKER and callable(value):
            changed[name] = functools.partial(_make_changed, value, change)
        elif name == "datasets" and isinstance(value, Mapping):
            changed[name] = {key: change_corpora(item, change) for key, item in value.items()}
        elif name == "datasets" and isinstance(value, list | tuple):
            changed[name] = [change_corpora(item, change) for item in value]
        elif name == "dataset" or (isinstance(value, Mapping) and "class" in value):
            changed[name] = change_corpora(value, change)
    return changed


def _make_changed(make: Callable[..., Any], change: Change, *arguments: Any) -> Any:
    return change_corpora(make(*arguments), change)


def class_name(spec: Mapping[str, Any]) -> str:
    return str(getattr(spec.get("class"), "__name__", spec.get("class")))


def _refuse_own_vocabulary(dataset: Dataset) -> None:
    if isinstance(dataset, ManifestDataset) and dataset.builds_vocabulary:
        raise DataError(
            f'dataset "{dataset.name}": has built a vocabulary of its own, which cannot be shared or kept with the '
            "model. Give the dict of its options, not the finished dataset."
        )
    for inner in dataset.nested():
        _refuse_own_vocabulary(inner)


def manifests_that_build(spec: Any) -> list[ManifestOptions]:
    """The manifests in `spec` that would build a vocabulary. No file is read."""
    found: list[ManifestOptions] = []

    def note(corpus: dict[str, Any]) -> dict[str, Any]:
        if (manifest := _manifest_options(corpus)) and manifest.recipes:
            found.append(manifest)
        return corpus

    def visit_makers(item: Any) -> None:
        if isinstance(item, Mapping) and callable(item.get(_MAKER)) and "files" in item:
            with blaming(item.get("name") or class_name(item)):
                files = list_files(item["files"])
            visit_makers(item[_MAKER](files))
        elif isinstance(item, Mapping) and class_name(item) not in CLASSES:
            for value in item.values():
                visit_makers(value)

    visit_makers(change_corpora(spec, note))
    return found


def _manifest_options(corpus: Mapping[str, Any]) -> ManifestOptions | None:
    known = option_types(ManifestOptions)
    if class_name(corpus) != "ManifestDataset" or not {"path", "columns"} <= corpus.keys():
        return None  # the constructor names what is missing
    with blaming(corpus.get("name") or str(corpus["path"])):
        return parse_options(ManifestOptions, {name: value for name, value in corpus.items() if name in known})


def assign_role(corpus: dict[str, Any], *, training: bool, inference: bool, built: Mapping[str, Any]) -> dict[str, Any]:
    """A `Change` that augments training data alone, and hands manifests the vocabularies that were built."""
    if isinstance(corpus.get("audio"), Mapping) or class_name(corpus) == "ManifestDataset":
        corpus["augment"] = training and corpus.get("augment") is not False
    if manifest := _manifest_options(corpus):
        corpus["for_inference"] = inference
        corpus["vocabularies"] = {key: built[key] for key in manifest.recipes} | dict(manifest.vocabularies or {})
    return corpus
