"""Read the data as training will, so that bad rows show up now, and measure what determines the model's size."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tfengine.commands.init.columns import Columns, Kind
from tfengine.data.corpora.formats import conll
from tfengine.data.corpora.manifest.columns import ColumnOptions
from tfengine.data.corpora.manifest.dataset import ManifestDataset
from tfengine.data.corpora.manifest.options import ManifestOptions, place_in_split
from tfengine.data.corpora.manifest.survey import Survey, survey
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.corpora.vocabularies.built import Recipe
from tfengine.data.ragged import Array
from tfengine.errors import DataError
from tfengine.measures.spans import are_span_tags, stray_tag_problem, stray_tags

_MAX_DEV_ROWS = 2000
_LARGE_VOCABULARY = 1000


@dataclass(frozen=True)
class DataSummary:
    """The dataset options that `tfengine init` has chosen, and the sizes that it has measured."""

    kind: Kind
    format: str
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
    """For each key, the sequence lengths [rows] of the training set."""
    sizes: Mapping[str, int | None]
    """For each key, the number of labels or features."""
    scale: tuple[float, float] | None
    """The mean and standard deviation of a numeric input."""
    has_span_tags: bool = False
    """Whether a tagger's labels are like "B-PER" and "O"."""

    @property
    def has_large_vocabulary(self) -> bool:
        """Whether the model writes subwords or many words, so that their embedding is a large part of it."""
        key = "data" if self.kind == "lm" else "classes"
        writes_text = self.kind not in ("tagger", "classifier")
        return writes_text and (self.unit(key) == "subwords" or (self.sizes[key] or 0) >= _LARGE_VOCABULARY)

    @property
    def input_kind(self) -> Literal["audio", "text", "numbers"]:
        if "audio" in self.columns["data"]:
            return "audio"
        return "text" if "vocab" in self.columns["data"] else "numbers"

    def unit(self, key: str) -> str:
        """Return what a key's sequences consist of: "frames", or a vocabulary's "build", such as "words"."""
        vocab = self.columns[key].get("vocab", "frames")
        return vocab if isinstance(vocab, str) else vocab["build"]


def summarize_data(
    kind: Kind,
    table: Survey,
    columns: Columns,
    dev_path: str | None,
    dev_target: str | None,
    *,
    shared_audio: bool,
    vocabularies: Mapping[str, Vocabulary] | None = None,
) -> DataSummary:
    """Split off a dev set unless there is one, and measure the training set. The dev set does not affect the sizes."""
    layout, data = table.options.layout(), ColumnOptions(**columns["data"])
    if table.format == conll.FORMAT.name:  # test files are often published under other endings
        layout["format"] = table.format
    if shared_audio:
        if data.audio is None:
            raise DataError(f"{table.path}: the input is no recording, so --shared-audio does not apply. Remove it.")
        layout["shared_audio"] = True
    train: dict[str, Any] = {"path": table.path}
    if "target_path" in layout:
        train["target_path"] = layout.pop("target_path")
    manifest = ManifestOptions(**train, columns=columns, **layout)
    if data.audio is not None:
        manifest.read_tables()  # reports unread time columns now; the split would only report too few inputs
    dev: dict[str, Any] = {"path": dev_path}
    if dev_target:
        dev["target_path"] = dev_target
    is_held_out = np.zeros(len(table.rows), bool)
    if not dev_path:
        places = np.array([place_in_split(row, data) for row in table.rows])
        split_point = _split_point(table.path, places)
        is_held_out = places >= split_point
        train, dev = {**train, "split": (0, split_point)}, {**train, "split": (split_point, 1)}
    if isinstance(columns.get("classes", {}).get("vocab"), str):
        name = columns["classes"]["column"]
        dev_options = replace(table.options, target_path=dev_target)
        held_out = survey(dev_path, dev_options, table.columns, "--input") if dev_path else table
        trained = itertools.compress(table.columns[name].texts, ~is_held_out)
        columns = _allow_unknown_labels(columns, trained, held_out.named(name, "the target").texts)
    dataset = _open_dataset(kind, **train, columns=columns, **layout, vocabularies=vocabularies)
    if kind == "tagger":
        _refuse_single_tokens(table.path, dataset)
    num_dev = _open_dataset(
        kind, **dev, columns=columns, **layout, vocabularies=dataset.vocabularies
    ).get_total_num_seqs()
    num_train = dataset.get_total_num_seqs()
    lengths = dataset.corpus_lengths(np.arange(num_train))
    sizes = {key: dataset.tensor(key).dim for key in columns}
    scale = _mean_and_std(table, dataset) if "dtype" in columns["data"] else None
    parts = [] if data.audio is None else list(data.implicit_part_columns({n for row in table.rows for n in row.cells}))
    parts, unused = [*data.named_part_columns(), *parts], manifest.unused_columns(list(table.columns))
    summary = DataSummary(
        kind, table.format, columns, layout, parts, unused, train, dev, num_train, num_dev, lengths, sizes, scale
    )
    tags = set(dataset.labels.get("classes", ())) - {"<unk>"}
    return replace(summary, has_span_tags=kind == "tagger" and are_span_tags(tags))


def open_dataset(path: str, **options: Any) -> ManifestDataset:
    """Open a manifest as a dataset, which checks its rows."""
    try:
        return ManifestDataset(path=path, augment=False, name=path, **options)
    except DataError as error:  # there is no config yet in which to set an option
        message = str(error).partition(" To leave such rows out")[0]
        raise DataError(re.sub('set ".* beside "audio"', "rename the column", message)) from None


def _open_dataset(kind: Kind, path: str, **options: Any) -> ManifestDataset:
    """Open a manifest as a dataset. For a tagger, also check that each row has one tag per input."""
    dataset = open_dataset(path, **options)
    if kind == "tagger":
        _refuse_stray_tags(dataset)
        lengths = dataset.corpus_lengths(np.arange(dataset.get_total_num_seqs()))
        mismatched = np.flatnonzero(lengths["data"] != lengths["classes"])
        if mismatched.size:
            index = int(mismatched[0])
            raise DataError(
                f"{dataset.source_of(index)}: has {lengths['classes'][index]} tags for {lengths['data'][index]} "
                'inputs. A tagger needs one for each. Correct the row, or choose "ctc" or "attention".'
            )
    return dataset


def _refuse_stray_tags(dataset: ManifestDataset) -> None:
    if "classes" not in dataset.vocabularies:
        return
    rows = [dataset.text_of(index, "classes").split() for index in range(dataset.get_total_num_seqs())]
    if stray := stray_tags(Counter(itertools.chain.from_iterable(rows))):
        index, tag = next((index, tag) for index, tags in enumerate(rows) for tag in tags if tag in stray)
        raise DataError(f"{dataset.source_of(index)}: {stray_tag_problem(tag)}")


def _refuse_single_tokens(path: str, dataset: ManifestDataset) -> None:
    """Raise a `DataError` if nearly all sequences have one input, which leaves a tagger no context."""
    lengths = dataset.corpus_lengths(np.arange(dataset.get_total_num_seqs()))["data"]
    if np.mean(lengths == 1) > 0.9:
        raise DataError(
            f"{path}: each row is a single token, so a tagger would see no sentences. Write a sentence in each row. "
            "Or write a token with its tags on each line, between tabs or spaces, put an empty line after each "
            'sentence, and pass --data-format conll. For words without context, choose "classifier".'
        )


def _allow_unknown_labels(columns: Columns, train: Iterable[str], dev: Iterable[str]) -> Columns:
    """Add an unknown label to the target if dev has labels that train lacks. They then count as model errors."""
    target = columns["classes"]
    recipe = Recipe(build=target["vocab"])
    known, needed = ({symbol for text in texts for symbol in recipe.split(text)} for texts in (train, dev))
    if needed <= known:
        return columns
    return {**columns, "classes": {**target, "vocab": {"build": recipe.build, "unknown_label": "<unk>"}}}


def _split_point(path: str, places: Array) -> float:
    """Return the roundest split point that holds out about a tenth of the rows, given their places [rows] in [0, 1)."""
    places = np.sort(places)
    if places[0] == places[-1]:
        raise DataError(f"{path}: has only one input, so none can be held out. Add rows, or pass --dev FILE.")
    wanted = math.ceil(min(len(places) / 10, _MAX_DEV_ROWS))
    edge = max(places[-wanted], places[places > places[0]][0])
    for digits in range(2, 16):
        split_point = math.floor(edge * 10**digits) / 10**digits
        count = np.count_nonzero(places >= split_point)
        if count <= 1.2 * np.count_nonzero(places >= edge) and count < len(places):
            break
    return split_point


def _mean_and_std(table: Survey, dataset: ManifestDataset) -> tuple[float, float]:
    """Return the mean and standard deviation of the input over about 200 rows, to three digits."""
    shape = dataset.tensor("data").shape
    if len(shape) not in (1, 2):
        raise DataError(
            f"{table.path}: the input has the shape {shape}, not [time] or [time, features]. Name another with --input."
        )
    total = dataset.get_total_num_seqs()
    values = np.concatenate([dataset.read_seq(index)["data"].ravel() for index in range(0, total, total // 200 + 1)])
    return float(f"{values.mean():.3g}"), float(f"{values.std():.3g}") or 1.0
