"""Find and change the dicts of corpora inside a dataset's dict, at any depth, before any dataset is made."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tfengine.data.base.dataset import Dataset
from tfengine.data.corpora import CLASSES
from tfengine.data.corpora.manifest.dataset import ManifestDataset
from tfengine.data.corpora.manifest.options import ManifestOptions, build_vocabularies
from tfengine.data.corpora.manifest.tables import Row
from tfengine.data.corpora.vocabularies.built import BuiltVocabulary
from tfengine.data.io.file_lists import list_files
from tfengine.data.io.tag_files import read_tag_list, read_tag_lists
from tfengine.data.options.dataset_options import dataset_option_errors
from tfengine.errors import DataError
from tfengine.options import option_types, parse_options

Change = Callable[[dict[str, Any]], dict[str, Any]]
_TagListReaders = list[Callable[[], list[str]]]
_SUB_EPOCH_FUNCTION = "get_sub_epoch_dataset"


def change_corpora(spec: Any, change: Change) -> Any:
    """Return a copy of `spec` with `change` applied to the dict of each corpus. Functions for datasets are called."""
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
        if name == _SUB_EPOCH_FUNCTION and callable(value):
            changed[name] = functools.partial(_call_and_change, value, change)
        elif name == "datasets" and isinstance(value, Mapping):
            changed[name] = {key: change_corpora(item, change) for key, item in value.items()}
        elif name == "datasets" and isinstance(value, list | tuple):
            changed[name] = [change_corpora(item, change) for item in value]
        elif name == "dataset" or (isinstance(value, Mapping) and "class" in value):
            changed[name] = change_corpora(value, change)
    return changed


def _call_and_change(make: Callable[..., Any], change: Change, *arguments: Any) -> Any:
    return change_corpora(make(*arguments), change)


def class_name(spec: Mapping[str, Any]) -> str:
    """Return the name of the class in a dataset's dict, which may hold a name or a class."""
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
    """Return the options of the manifests in `spec` that would build a vocabulary. No file is read."""
    return [manifest for manifest, _ in _find_vocabulary_builders(change_corpora(spec, dict), [])]


def training_vocabularies(spec: Any) -> dict[str, BuiltVocabulary]:
    """Build the vocabularies from the rows that `spec` uses. Rows outside a split, filter or tag list do not count."""

    def rows_in_use(manifest: ManifestOptions, lists: _TagListReaders) -> list[Row]:
        rows = list(manifest.tagged_rows(manifest.read_tables()))
        for tags in (set(read()) for read in lists):
            rows = [(tag, row) for tag, row in rows if tag in tags]
        return [row for _, row in rows]

    builders = _find_vocabulary_builders(change_corpora(spec, dict), [])
    return build_vocabularies((manifest, rows_in_use(manifest, lists)) for manifest, lists in builders)


def _find_vocabulary_builders(spec: Any, lists: _TagListReaders) -> Iterator[tuple[ManifestOptions, _TagListReaders]]:
    """Yield each manifest that builds a vocabulary, with readers of the tag lists that a row must be in to be used."""
    if isinstance(spec, list | tuple):
        for item in spec:
            yield from _find_vocabulary_builders(item, lists)
    if not isinstance(spec, Mapping):
        return
    lists = [*lists, *_filter_readers(spec)]
    if class_name(spec) in CLASSES:
        manifest = _manifest_options(spec)
        if manifest and manifest.recipes:
            yield manifest, lists
    elif callable(spec.get(_SUB_EPOCH_FUNCTION)) and "files" in spec:
        with dataset_option_errors(spec.get("name") or class_name(spec)):
            files = list_files(spec["files"])
        yield from _find_vocabulary_builders(spec[_SUB_EPOCH_FUNCTION](files), lists)
    elif class_name(spec) == "MetaDataset" and isinstance(parts := spec.get("datasets"), Mapping):
        shared = [*lists, *(read for part in parts.values() for read in _filter_readers(part))]
        for name, part in parts.items():
            if paths := spec.get("seq_list_file"):
                yield from _find_vocabulary_builders(
                    part, [functools.partial(_listed_tags, paths, list(parts), name, shared)]
                )
            else:
                yield from _find_vocabulary_builders(part, shared)
    else:
        for name, value in spec.items():
            if name in ("dataset", "datasets") or isinstance(value, Mapping):
                yield from _find_vocabulary_builders(value, lists)


def _filter_readers(spec: Any) -> _TagListReaders:
    """Return a reader of the dict's `seq_list_filter_file` in a list, or an empty list if it has none."""
    path = spec.get("seq_list_filter_file") if isinstance(spec, Mapping) else None
    return [functools.partial(read_tag_list, os.fspath(path))] if isinstance(path, str | os.PathLike) else []


def _listed_tags(paths: Any, names: Sequence[str], name: str, filters: _TagListReaders) -> list[str]:
    """Return a part's tags in a MetaDataset's `seq_list_file` that pass the filters, which may use any part's tag."""
    listed = read_tag_lists(paths if isinstance(paths, Mapping) else os.fspath(paths), names)
    kept = [set(read()) for read in filters]
    seqs = zip(listed[name], zip(*listed.values(), strict=True), strict=True)
    return [tag for tag, aliases in seqs if not any(tags.isdisjoint(aliases) for tags in kept)]


def _manifest_options(corpus: Mapping[str, Any]) -> ManifestOptions | None:
    """Return the parsed options if `corpus` is the dict of a manifest, and otherwise None."""
    known = option_types(ManifestOptions)
    if class_name(corpus) != "ManifestDataset" or not {"path", "columns"} <= corpus.keys():
        return None  # the constructor names what is missing
    with dataset_option_errors(corpus.get("name") or str(corpus["path"])):
        return parse_options(ManifestOptions, {name: value for name, value in corpus.items() if name in known})


def assign_role(corpus: dict[str, Any], *, training: bool, inference: bool, built: Mapping[str, Any]) -> dict[str, Any]:
    """Adapt a corpus's dict to its use: augment only training data, and give manifests the `built` vocabularies."""
    if isinstance(corpus.get("audio"), Mapping) or class_name(corpus) == "ManifestDataset":
        corpus["augment"] = training and corpus.get("augment") is not False
    if manifest := _manifest_options(corpus):
        corpus["for_inference"] = inference
        corpus["vocabularies"] = {key: built[key] for key in manifest.recipes} | dict(manifest.vocabularies or {})
    return corpus
