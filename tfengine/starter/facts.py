"""Read the data as training will, so that a bad row shows now, and measure what decides the model's size."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tfengine.data.corpora.manifest import ManifestDataset
from tfengine.data.corpora.manifest_options import place_in_split
from tfengine.data.ragged import Array
from tfengine.data.survey import Survey, survey
from tfengine.errors import DataError
from tfengine.starter.columns import Columns, Kind

_MOST_DEV_ROWS = 2000


@dataclass(frozen=True)
class Facts:
    kind: Kind
    columns: Columns
    header: list[str] | None
    train: dict[str, Any]
    """The options that the training set does not share with `dev`."""
    dev: dict[str, Any]
    num_train: int
    num_dev: int
    lengths: Mapping[str, Array]
    """By key, those of all rows of the training manifest."""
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


def measure(kind: Kind, table: Survey, columns: Columns, dev_path: str | None) -> Facts:
    header = list(table.header) if table.header else None
    if dev_path and kind in ("tagger", "classifier"):
        columns = _open_to_new_labels(columns, table, survey(dev_path, header, table.columns))
    dataset = _read(kind, table.path, columns=columns, header=header)
    total = dataset.get_total_num_seqs()
    train: dict[str, Any] = {"path": table.path}
    if dev_path:
        dev: dict[str, Any] = {"path": dev_path}
        held_out = _read(kind, dev_path, columns=columns, header=header, vocabularies=dataset.vocabularies)
        num_train, num_dev = total, held_out.get_total_num_seqs()
    else:
        border, num_dev = _border(table, columns["data"]["column"])
        train, dev, num_train = {**train, "split": (0, border)}, {**train, "split": (border, 1)}, total - num_dev
    lengths = dataset.corpus_lengths(np.arange(total))
    sizes = {key: dataset.tensor(key).dim for key in columns}
    scale = _scale(table, dataset) if "dtype" in columns["data"] else None
    return Facts(kind, columns, header, train, dev, num_train, num_dev, lengths, sizes, scale)


def _read(kind: Kind, path: str, **options: Any) -> ManifestDataset:
    try:
        dataset = ManifestDataset(path=path, augment=False, name=path, **options)
    except DataError as error:  # there is no config yet in which to skip rows
        raise DataError(str(error).partition(" To leave such rows out")[0]) from None
    if kind == "tagger":
        lengths = dataset.corpus_lengths(np.arange(dataset.get_total_num_seqs()))
        for index in np.flatnonzero(lengths["data"] != lengths["classes"]).tolist():
            raise DataError(
                f"{dataset.source_of(index)}: has {lengths['classes'][index]} tags for {lengths['data'][index]} "
                'inputs. A tagger needs one for each. Correct the row, or choose "ctc" or "attention".'
            )
    return dataset


def _open_to_new_labels(columns: Columns, train: Survey, dev: Survey) -> Columns:
    """A label that only dev has counts as an error of the model, rather than ending the run."""
    target = columns["classes"]
    if not isinstance(unit := target.get("vocab"), str):
        return columns
    symbols = []
    for table in (train, dev):
        texts = table.named(target["column"], "the target").texts
        symbols.append(
            {*texts} if unit == "labels" else {*" ".join(texts).split()} if unit == "words" else {*"".join(texts)}
        )
    if symbols[1] <= symbols[0]:
        return columns
    return {**columns, "classes": {**target, "vocab": {"build": unit, "unknown_label": "<unk>"}}}


def _border(table: Survey, column: str) -> tuple[float, int]:
    """The roundest border that holds out about a tenth of the rows, and how many it does."""
    places = np.sort([place_in_split(cell) for cell in table.columns[column].cells])
    if places[0] == places[-1]:
        raise DataError(f"{table.path}: has only one input, so none can be held out. Add rows, or pass --dev FILE.")
    wanted = math.ceil(min(len(places) / 10, _MOST_DEV_ROWS))
    edge = max(places[-wanted], places[places > places[0]][0])
    for digits in range(2, 16):
        border = math.floor(edge * 10**digits) / 10**digits
        if (count := int((places >= border).sum())) <= 1.2 * (places >= edge).sum() and count < len(places):
            break
    return border, count


def _scale(table: Survey, dataset: ManifestDataset) -> tuple[float, float]:
    if len(shape := dataset.tensor("data").shape) not in (1, 2):
        raise DataError(
            f"{table.path}: the input has the shape {shape}, not [time] or [time, features]. Name another with --input."
        )
    total = dataset.get_total_num_seqs()
    values = np.concatenate([dataset.read_seq(index)["data"].ravel() for index in range(0, total, total // 200 + 1)])
    return float(f"{values.mean():.3g}"), float(f"{values.std():.3g}") or 1.0
