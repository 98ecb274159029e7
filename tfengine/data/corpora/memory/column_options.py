"""Infer how a manifest is to read each column of data in memory, from its values and their use in the network."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfengine.data.corpora.corpus import prefix_errors
from tfengine.data.corpora.manifest.columns import cell_text
from tfengine.data.corpora.memory.sources import HubColumn, Values, first_value
from tfengine.data.corpora.memory.table import Tokens, label_cells
from tfengine.data.corpora.memory.values import is_audio, is_sequence, is_tokens, plain, to_array
from tfengine.data.corpora.vocabularies.built import Recipe
from tfengine.data.ragged import Array
from tfengine.errors import DataError
from tfengine.tensor import Tensor

Options = dict[str, Any]
_END, _UNKNOWN = "</s>", "<unk>"
_MANY_WORDS = 1000


@dataclass(frozen=True, kw_only=True)
class KeyUse:
    """What the config does with a data key."""

    is_input: bool = False
    is_target: bool = False
    wants_labels: bool = False
    wants_numbers: bool = False
    """What its loss compares. Both are False if there is no loss, or none is known."""
    is_transcript: bool = False
    """It is a sequence of labels with a length of its own, as for CTC or a decoder."""
    is_decoded: bool = False
    """A search generates it, and so needs an end label."""
    has_size: bool = False
    """The layer that predicts it states its own number of outputs."""
    keeps_ids: bool = False
    """Its whole numbers already are label ids, as in a checkpoint or another dataset."""
    declared: Tensor | None = None


def infer_columns(
    data: Mapping[str, Values], uses: Mapping[str, KeyUse], source: str, others: Sequence[Mapping[str, Values]]
) -> tuple[dict[str, Options], list[str]]:
    """Return the options of each key's column, as JSON values, and the keys whose values get a feature axis.

    `source` is the key of the main input. The `others`, such as the dev set, only add to the labels and ids.
    """
    columns, widened = {}, []
    targets = [data[key] for key, use in uses.items() if use.is_target and key != source]
    lengths = _input_lengths(data[source], targets) if source in data else None
    for key, use in uses.items():
        with prefix_errors(f'column "{key}"'):
            values, first = data[key], first_value(data[key])
            if first is None:
                raise DataError("has no values. Fill it in.")
            more, frames = [other[key] for other in others if key in other], lengths if key != source else None
            if use.declared and use.declared.dtype == "string":
                options: Options = {"shape": use.declared.shape, "dtype": "string"}
            elif use.is_input and is_audio(first):
                options = {"audio": {}}
            elif isinstance(first, str) and first.lower().endswith(".npy"):
                raise DataError('names .npy files. Give the arrays, or describe the column in "columns".')
            elif isinstance(first, str):
                options = {"vocab": _text_vocabulary(values, more, use, frames, targets)}
            elif _are_labels(values, first, use):
                options = {"vocab": _label_vocabulary(values, more, use)}
            else:
                options = _number_options(values, more, use, frames)
                if use.wants_labels and options["shape"][-1:] == (1,) and not use.declared:
                    raise DataError('has fractions, but its loss is for classes. For a regression, use the loss "mse".')
                if len(options["shape"]) > to_array(first).ndim:
                    widened.append(key)
        columns[key] = {"column": key, **options, "available_for_inference": use.is_input}
    return columns, widened


def manifest_columns(columns: Mapping[str, Mapping[str, Any]]) -> dict[str, Options]:
    """Return the result of `infer_columns` as the option `columns`, which cannot list the classes of a vocabulary."""
    made = {key: dict(options) for key, options in columns.items()}
    for options in made.values():
        if "classes" in options.get("vocab", ()):
            options["vocab"] = Recipe(build="labels").with_labels(options["vocab"]["classes"])
    return made


def label_name(label: Any) -> str:
    """Return the name that a vocabulary has for a label."""
    return unicodedata.normalize("NFC", cell_text(label))


def _length(value: Any) -> int:
    """Return the number of words of a text or of entries of a list, and 0 for anything else."""
    if isinstance(value, str):
        return len(value.split())
    return len(value) if is_sequence(value) else 0


def _input_lengths(values: Values, targets: Sequence[Values]) -> list[int] | None:
    """Return the words or frames in each input, to tell targets for each. None for recordings and vectors."""
    first = first_value(values)
    if not targets or first is None or is_audio(first):
        return None
    lengths = list(map(_length, values))
    is_vector = is_sequence(first) and isinstance(plain(next(iter(first))), float) and len(set(lengths)) == 1
    return None if is_vector else lengths


def _is_aligned(values: Values, lengths: Sequence[int] | None) -> bool:
    """Return whether each row has one entry for each word or frame of its input."""
    return lengths is not None and max(lengths) > 1 and list(map(_length, values)) == lengths


def _text_vocabulary(
    values: Values, more: Sequence[Values], use: KeyUse, lengths: Sequence[int] | None, targets: Sequence[Values]
) -> Options:
    """Return the vocabulary for strings: classes, tags, or the words or characters of texts."""
    texts = [text for text in map(plain, values) if isinstance(text, str)]
    if not (use.is_input or use.is_transcript):
        names = {label_name(text) for column in (values, *more) for text in column if isinstance(text, str)} - {""}
        if _is_aligned(values, lengths):
            return {"labels": sorted({tag for name in names for tag in name.split()}), "unknown_label": None}
        return {"classes": sorted(names)}
    word_counts = list(map(_length, values))
    is_tagged = use.is_input and any(_is_aligned(target, word_counts) for target in targets)
    has_phrases = sum(count > 1 for count in word_counts) > len(word_counts) / 2
    # A language model or a recogniser has to be able to spell any word.
    has_words = is_tagged or (has_phrases and (lengths is not None or not use.is_target))
    vocabulary: Options = {"build": "words" if has_words else "characters", "unknown_label": _UNKNOWN}
    if has_words and len({word for text in texts for word in text.split()}) >= _MANY_WORDS:
        vocabulary["min_count"] = 2  # so that training sees the unknown label
    if has_words and not (use.is_target or is_tagged):
        vocabulary |= {"lowercase": True, "punctuation": "split"}
    return vocabulary | ({"eos_label": _END} if use.is_decoded else {})


def _are_labels(values: Values, first: Any, use: KeyUse) -> bool:
    """Return whether the values are labels to number, and not features or finished ids."""
    if is_tokens(first):
        return True
    if use.declared and not use.declared.sparse:
        return False
    if isinstance(values, HubColumn) and values.class_names:
        return use.is_input or not use.wants_numbers
    if use.is_input or (use.wants_numbers and not use.declared):
        return False
    first = to_array(first)
    if first.dtype.kind == "f" and first.ndim < 2:  # classes such as 1.0, but no one-hot vectors
        arrays = _arrays(values)
        is_one_hot = first.ndim == 1 and all(array.shape == first.shape and array.sum() == 1 for array in arrays)
        return not is_one_hot and all(np.all(array == np.floor(array)) for array in arrays)
    return first.ndim < 2 and not (use.keeps_ids and first.dtype.kind in "iu")


def _label_vocabulary(values: Values, more: Sequence[Values], use: KeyUse) -> Options:
    """Return the vocabulary for single labels or lists of them. Numbers are sorted by value."""
    cells = [cell for column in (values, *more) for cell in label_cells(column) if cell is not None]
    labels = [label for cell in cells for label in (cell if isinstance(cell, Tokens) else [cell])]
    if any(label is None or is_sequence(label) or isinstance(label, Mapping) for label in labels):
        raise DataError("has a list with a missing label, or with something else than labels. Correct it.")
    is_list, size = isinstance(cells[0], Tokens), use.declared.dim if use.declared else None
    distinct = sorted(set(labels), key=lambda label: (isinstance(label, str), label))
    if isinstance(values, HubColumn) and values.class_names:
        distinct = Tokens(values.class_names) if is_list else list(values.class_names)
    elif use.is_input and not size:
        rare = {"min_count": 2} if len(distinct) >= _MANY_WORDS else {}
        return {"build": "words", "unknown_label": _UNKNOWN, **rare, **({"eos_label": _END} if use.is_decoded else {})}
    elif size and all(type(label) is int and 0 <= label < size for label in distinct):
        distinct = list(range(size))
    names = list(dict.fromkeys(map(label_name, distinct)))
    if not is_list:
        return {"classes": names}
    if use.is_decoded and len(names) != size:
        return {"labels": [_END, *names], "unknown_label": None, "eos_label": _END, "seq_postfix": [0]}
    return {"labels": names, "unknown_label": None}


def _arrays(values: Values) -> list[Array]:
    return [to_array(value) for value in map(plain, values) if value is not None]


def _number_options(values: Values, more: Sequence[Values], use: KeyUse, lengths: Sequence[int] | None) -> Options:
    """Return the shape and dtype of features or of ids. `lengths` are those of the main input, for another key."""
    if use.declared and (use.declared.dim or not use.declared.sparse):
        sizes = {"sparse": True, "dim": use.declared.dim} if use.declared.sparse else {}
        return {"shape": use.declared.shape, "dtype": use.declared.dtype, **sizes}
    shapes, largest, are_ids = set(), 0, use.is_input or not use.wants_numbers
    for array in (to_array(value) for value in map(plain, values) if value is not None):
        if array.size:
            shapes.add(array.shape)
            are_ids = are_ids and array.ndim < 2 and array.dtype.kind in "iu" and array.min() >= 0
            largest = max(largest, int(array.max())) if are_ids else 0
    shape = max(shapes, key=len)
    if are_ids:
        largest = max([largest, *(int(array.max(initial=0)) for other in more for array in _arrays(other))])
        return {"shape": (None,) * len(shape), "dtype": "int32", "sparse": True, "dim": largest + 1}
    if len(shape) > 1:
        return {"shape": (None, *shape[1:]), "dtype": "float32"}
    is_over_time = len(shapes) > 1 or _is_aligned(values, lengths)
    return {"shape": (None, 1) if shape and is_over_time else shape or (1,), "dtype": "float32"}
