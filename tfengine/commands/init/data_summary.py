"""Read the data as training will, so that a bad row shows now, and measure what decides the model's size."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tfengine.commands.init.columns import Columns, Kind
from tfengine.data.corpora.manifest.columns import ColumnOptions
from tfengine.data.corpora.manifest.dataset import ManifestDataset
from tfengine.data.corpora.manifest.options import ManifestOptions, place_in_split
from tfengine.data.corpora.manifest.survey import Survey, survey
from tfengine.data.corpora.vocabularies.built import Recipe
from tfengine.data.ragged import Array
from tfengine.errors import DataError

_MOST_DEV_ROWS = 2000


@dataclass(frozen=True)
class Facts:
    kind: Kind
    columns: Columns
    layout: dict[str, Any]
    """The options that all manifests share, such as their layout."""
    part_columns: list[str]
    unused_columns: list[str]
    train: dict[str, Any]
    """The options that the training set does not share with `dev`."""
    dev: dict[str, Any]
    num_train: int
    num_dev: int
    lengths: Mapping[str, Array]
    """By key, those of the training rows."""
    sizes: Mapping[str, int | None]
    """By key, the number of labels or features."""
    scale: tuple[float, float] | None
    """The mean and deviation of an input of plain numbers."""

    @property
    def input_sort(self) -> Literal["audio", "text", "numbers"]:
        return "audio" if "audio" in self.columns["data"] else "text" if "vocab" in self.columns["data"] else "numbers"

    def unit(self, key: str) -> str:
        vocab = self.columns[key].get("vocab", "frames")
        return vocab if isinstance(vocab, str) else vocab["build"]


def measure(kind: Kind, table: Survey, columns: Columns, dev_path: str | None, *, shared_audio: bool) -> Facts:
    """From the training rows alone, so that dev does not shape the model."""
    layout, data = table.options.layout(), ColumnOptions(**columns["data"])
    if shared_audio:
        if data.audio is None:
            raise DataError(f"{table.path}: the input is no recording, so --shared-audio does not apply. Remove it.")
        layout["shared_audio"] = True
    train: dict[str, Any] = {"path": table.path}
    manifest = ManifestOptions(**train, columns=columns, **layout)
    if data.audio is not None:
        manifest.read_tables()  # times that are not read would otherwise show as too few inputs to split
    dev: dict[str, Any] = {"path": dev_path}
    is_held_out = np.zeros(len(table.rows), bool)
    if not dev_path:
        places = np.array([place_in_split(row, data) for row in table.rows])
        is_held_out = places >= (border := _border(table.path, places))
        train, dev = {**train, "split": (0, border)}, {**train, "split": (border, 1)}
    if isinstance(columns.get("classes", {}).get("vocab"), str):
        name = columns["classes"]["column"]
        held_out = survey(dev_path, table.options, table.columns, "--input") if dev_path else table
        trained = itertools.compress(table.columns[name].texts, ~is_held_out)
        columns = _open_to_new_labels(columns, trained, held_out.named(name, "the target").texts)
    dataset = _read(kind, **train, columns=columns, **layout)
    num_dev = _read(kind, **dev, columns=columns, **layout, vocabularies=dataset.vocabularies).get_total_num_seqs()
    lengths = dataset.corpus_lengths(np.arange(num_train := dataset.get_total_num_seqs()))
    sizes = {key: dataset.tensor(key).dim for key in columns}
    scale = _scale(table, dataset) if "dtype" in columns["data"] else None
    parts = [] if data.audio is None else list(data.implicit_part_columns({n for row in table.rows for n in row.cells}))
    parts, unused = [*data.named_part_columns(), *parts], manifest.unused_columns(list(table.columns))
    return Facts(kind, columns, layout, parts, unused, train, dev, num_train, num_dev, lengths, sizes, scale)


def _read(kind: Kind, path: str, **options: Any) -> ManifestDataset:
    try:
        dataset = ManifestDataset(path=path, augment=False, name=path, **options)
    except DataError as error:  # there is no config yet in which to set an option
        message = str(error).partition(" To leave such rows out")[0]
        raise DataError(re.sub('set ".* beside "audio"', "rename the column", message)) from None
    if kind == "tagger":
        lengths = dataset.corpus_lengths(np.arange(dataset.get_total_num_seqs()))
        for index in np.flatnonzero(lengths["data"] != lengths["classes"]).tolist():
            raise DataError(
                f"{dataset.source_of(index)}: has {lengths['classes'][index]} tags for {lengths['data'][index]} "
                'inputs. A tagger needs one for each. Correct the row, or choose "ctc" or "attention".'
            )
    return dataset


def _open_to_new_labels(columns: Columns, train: Iterable[str], dev: Iterable[str]) -> Columns:
    """A label that only dev has counts as an error of the model, rather than ending the run."""
    target = columns["classes"]
    recipe = Recipe(build=target["vocab"])
    known, needed = ({symbol for text in texts for symbol in recipe.split(text)} for texts in (train, dev))
    if needed <= known:
        return columns
    return {**columns, "classes": {**target, "vocab": {"build": recipe.build, "unknown_label": "<unk>"}}}


def _border(path: str, places: Array) -> float:
    """The roundest border that holds out about a tenth of the rows."""
    places = np.sort(places)
    if places[0] == places[-1]:
        raise DataError(f"{path}: has only one input, so none can be held out. Add rows, or pass --dev FILE.")
    wanted = math.ceil(min(len(places) / 10, _MOST_DEV_ROWS))
    edge = max(places[-wanted], places[places > places[0]][0])
    for digits in range(2, 16):
        border = math.floor(edge * 10**digits) / 10**digits
        if (count := int((places >= border).sum())) <= 1.2 * (places >= edge).sum() and count < len(places):
            break
    return border


def _scale(table: Survey, dataset: ManifestDataset) -> tuple[float, float]:
    if len(shape := dataset.tensor("data").shape) not in (1, 2):
        raise DataError(
            f"{table.path}: the input has the shape {shape}, not [time] or [time, features]. Name another with --input."
        )
    total = dataset.get_total_num_seqs()
    values = np.concatenate([dataset.read_seq(index)["data"].ravel() for index in range(0, total, total // 200 + 1)])
    return float(f"{values.mean():.3g}"), float(f"{values.std():.3g}") or 1.0
