"""Make a dataset from what a config says."""

import dataclasses
import importlib
import inspect
import os
import reprlib
from collections.abc import Mapping
from typing import Any

from tfengine.data import corpora, datasets
from tfengine.data.base.dataset import Dataset
from tfengine.data.options.dataset_options import DatasetOptions, dataset_option_errors
from tfengine.data.placement import ALONE, Placement
from tfengine.errors import DataError, OptionError, suggest
from tfengine.options import option_types, parse_options

# As "module:Class": some need optional libraries, and the wrappers need this module.
_BUILT_IN = {
    "HDFDataset": "tfengine.data.hdf.dataset:HDFDataset",
    "NextGenHDFDataset": "tfengine.data.hdf.next_gen:NextGenHDFDataset",
    **datasets.CLASSES,
    **corpora.CLASSES,
}
_NEEDS_RASR = """"{}" reads through the program RASR, which tfengine does not call.
  Replace the dataset on the command line, and leave the config as it is:
    ++train train.hdf ++dev dev.hdf, or for a search ++search_data test.hdf
    ++train '{{"class": "OggZipDataset", "path": "train.zip", "audio": {{...}}, "targets": {{...}}}}'"""


def init_dataset(
    spec: Any,
    extra_kwargs: Mapping[str, Any] | None = None,
    default_kwargs: Mapping[str, Any] | None = None,
    *,
    placement: Placement = ALONE,
) -> Dataset:
    """Make a dataset from its description in a config.

    :param spec: A dict of options with ``"class"`` (a name or a subclass of :class:`Dataset`), a finished dataset, a
        sequence of dicts of arrays, the path of an HDF file (or several, joined by commas), or a function that returns
        one of these.
    :param extra_kwargs: Options that override those of ``spec``.
    :param default_kwargs: Options to use where ``spec`` has none. A finished dataset takes only ``name`` from them.
    :param placement: The rank that reads the dataset.
    :returns: The dataset. Call :meth:`Dataset.init_seq_order` before reading from it.
    :raises DataError: If the class or an option is unknown, a value is bad, or a file cannot be read.
    """
    dataset = _make(spec, dict(extra_kwargs or {}), dict(default_kwargs or {}))
    if placement != ALONE:
        dataset.set_placement(placement)
    return dataset


def _make(spec: Any, extra: dict[str, Any], defaults: dict[str, Any]) -> Dataset:
    """Make a dataset from any form of `spec`. `extra` overrides its options, and `defaults` fill in missing ones."""
    if isinstance(spec, Dataset):
        if spec.options.name is None and "name" in defaults:
            extra.setdefault("name", defaults["name"])
        too_late = extra.keys() & set(spec._options_passed_on)
        if too_late:
            raise DataError(
                f'dataset "{spec.name}", option "{min(too_late)}": comes too late. Give it when making the dataset.'
            )
        _update_options(spec, extra)
        if "num_workers" in extra:
            spec.use_workers(spec.options.num_workers)
        return spec
    if _is_dataset_class(spec):
        spec = {"class": spec}
    elif callable(spec):
        return _make(spec(), extra, defaults)
    elif isinstance(spec, str | os.PathLike):
        path = os.fspath(spec)
        spec = {"class": "HDFDataset", "files": [path] if os.path.exists(path) else path.split(",")}
    elif holds_dicts(spec):
        spec = {"class": "SequenceDataset", "data": spec}
    if not isinstance(spec, Mapping):
        raise DataError(
            f'dataset "{extra.get("name") or defaults.get("name") or "?"}": found {reprlib.repr(spec)}. '
            'Give a dict such as {"class": "HDFDataset", "files": ["train.hdf"]}, or a list of dicts of arrays.'
        )
    options = {**defaults, **spec, **extra}
    kind = options.pop("class", None)
    with dataset_option_errors(options.get("name") or getattr(kind, "__name__", kind) or "?"):
        dataset = _construct(_find_class(kind), options)
        _check_ordering_applies(dataset, {**spec, **extra}.get("seq_ordering", "default"))
    return dataset


def _check_ordering_applies(dataset: Dataset, written: Any) -> None:
    """Raise an `OptionError` if the user set `seq_ordering` on a wrapper, but an inner dataset overrules it."""
    owner = dataset._order_owner
    if owner is not dataset and written != "default" and owner.options.seq_ordering not in ("default", written):
        raise OptionError(
            "seq_ordering",
            f"is {written!r}, but {owner.options.seq_ordering!r} in the part that makes the order. Remove one.",
        )


def holds_dicts(value: Any) -> bool:
    """Return whether `value` is a sequence of dicts. Few libraries register theirs as a `Sequence`, so this probes."""
    if not hasattr(value, "__len__") or not hasattr(value, "__getitem__") or isinstance(value, Mapping | str | bytes):
        return False
    # Indexing a pandas table gives a column.
    return not hasattr(value, "iloc") and (not len(value) or isinstance(value[0], Mapping))


def _is_dataset_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Dataset)


def _find_class(kind: Any) -> type[Dataset]:
    """Return the dataset class for the value of "class", importing it if it is built in."""
    if isinstance(kind, str):
        known: dict[str, Any] = {**user_classes(), **_BUILT_IN}
        if kind not in known and "Sprint" in kind:
            raise OptionError("class", _NEEDS_RASR.format(kind))
        if kind not in known:
            raise OptionError("class", f'"{kind}" is unknown or unsupported. {suggest(kind, known)}')
        kind = known[kind]
        if isinstance(kind, str):
            module, _, name = kind.partition(":")
            kind = getattr(importlib.import_module(module), name)
    if not _is_dataset_class(kind):
        found = "missing" if kind is None else f"found {reprlib.repr(kind)}"
        raise OptionError("class", f'{found}. Give a name such as "HDFDataset", or a subclass of Dataset.')
    if inspect.isabstract(kind):
        raise OptionError("class", f"{kind.__name__} must define {', '.join(sorted(kind.__abstractmethods__))}.")
    return kind


def user_classes() -> dict[str, type[Dataset]]:
    """Return, by name, the subclasses of `Dataset` that a config or a script has defined."""
    found = _descendants(Dataset).items()
    return {name: cls for name, cls in found if name not in _BUILT_IN and not cls.__module__.startswith("tfengine.")}


def _descendants(cls: Any) -> dict[str, type[Dataset]]:
    """Return all subclasses of `cls` by name. Of two with the same name and base, the newer one wins."""
    found: dict[str, type[Dataset]] = {}
    for child in cls.__subclasses__():
        found |= {**_descendants(child), child.__name__: child}
    return found


def _construct(cls: type[Dataset], options: dict[str, Any]) -> Dataset:
    """Call the class's constructor, and then set the common options that it did not take or pass on to `Dataset`."""
    arguments = inspect.signature(cls).parameters.values()
    named = {item.name: item for item in arguments if item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY)}
    takes_any = any(item.kind is item.VAR_KEYWORD for item in arguments)
    common = option_types(DatasetOptions)
    missing = [name for name, item in named.items() if item.default is item.empty and name not in options]
    unknown = [name for name in options if name not in (*named, *common)]
    if unknown and (missing or not takes_any):
        raise OptionError(unknown[0], f"unknown or unsupported. {suggest(unknown[0], [*named, *common])}")
    if missing:
        raise OptionError(missing[0], f"missing. {cls.__name__} needs it.")
    dataset = cls(**{name: value for name, value in options.items() if takes_any or name in named})
    if takes_any and dataset.options != DatasetOptions():
        return dataset
    return _update_options(dataset, {name: options[name] for name in common if name in options and name not in named})


def _update_options(dataset: Dataset, changes: Mapping[str, Any]) -> Dataset:
    """Change some of the dataset's common options in place, and return it."""
    current = {field.name: getattr(dataset.options, field.name) for field in dataclasses.fields(DatasetOptions)}
    with dataset_option_errors(changes.get("name") or dataset.name):
        dataset.options = parse_options(DatasetOptions, {**current, **changes})
    dataset.name = dataset.options.name or dataset.name
    return dataset
