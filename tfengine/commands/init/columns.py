"""Choose a manifest's input and target columns, and the options that turn each into a data key."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from tfengine.commands.init.text_options import (
    END,
    TextFlags,
    Units,
    Vocab,
    choose_units,
    has_phrases,
    vocab_of_units,
    words_and_spellings,
)
from tfengine.data.corpora.audio.recordings import ROUNDING_SECONDS, Part, Recording
from tfengine.data.corpora.corpus import prefix_errors
from tfengine.data.corpora.manifest.cells import AudioCell
from tfengine.data.corpora.manifest.parts import USUAL_PART_COLUMNS, PartOptions
from tfengine.data.corpora.manifest.survey import (
    ASIDE_NAMES,
    INPUT_NAMES,
    LABEL_NAMES,
    TEXT_NAMES,
    Survey,
    SurveyedColumn,
    by_name,
)
from tfengine.data.corpora.manifest.tables import plain_name, resolve_path
from tfengine.errors import DataError

Kind = Literal["ctc", "attention", "transformer", "lm", "tagger", "classifier"]
Columns = dict[str, dict[str, Any]]


def choose_columns(
    kind: Kind,
    table: Survey,
    input_name: str | None,
    target_name: str | None,
    part_names: Mapping[str, str],
    flags: TextFlags = TextFlags(),  # noqa: B008
) -> Columns:
    """Return the option `columns` of a ManifestDataset. `part_names` has the columns for "start" and the like."""
    parts = {option: table.named(name, f"--{option}").name for option, name in part_names.items()}
    input_name, target_name = _with_usual_names(kind, table, input_name, target_name)
    columns = _choose_input_and_target(kind, table, input_name, target_name, set(parts.values()), flags)
    if parts and "audio" not in columns["data"]:
        raise DataError(f"{table.path}: the input is no recording, so --{min(parts)} does not apply. Remove it.")
    return {**columns, "data": columns["data"] | parts}


def _with_usual_names(
    kind: Kind, table: Survey, input_name: str | None, target_name: str | None
) -> tuple[str | None, str | None]:
    """Return the names of input and target, with the format's usual columns for those that the user has not named."""
    named = {plain_name(name) for name in (input_name, target_name) if name}
    usual_input, usual_target = (
        name if name and plain_name(name) not in named else None for name in (table.usual_input, table.usual_target)
    )
    if kind != "lm":
        return input_name or usual_input, target_name or usual_target
    if named:
        return input_name, target_name
    if usual_input and _is_text(table.named(usual_input, "--input")):
        return usual_input, None
    return usual_target, None


def _choose_input_and_target(
    kind: Kind, table: Survey, input_name: str | None, target_name: str | None, taken: set[str], flags: TextFlags
) -> Columns:
    """Return the options of the keys "data" and "classes". The columns in `taken` are not candidates."""
    source = None if input_name is None else table.named(input_name, "--input")
    target = None if target_name is None else table.named(target_name, "--target")
    free = [c for c in table.columns.values() if c is not source and c is not target and any(c.cells)]
    free = [column for column in free if column.name not in taken]
    if kind == "lm":
        if source and target:
            raise DataError("a language model reads one column. Remove --input or --target.")
        text = (
            source
            or target
            or _pick_column(table, [c for c in free if _is_text(c)], TEXT_NAMES + INPUT_NAMES, "--input")
        )
        vocab = vocab_of_units(text, flags.units or choose_units(text))
        return {"data": _text_options(table, text, vocab | flags.form() | END)}
    if len(table.columns) < 2:
        raise DataError(
            f'{table.path}: has one column, but "{kind}" needs two. Separate them with a tab or a comma. For parallel '
            "text, pass --target FILE, and for a token with its tags on each line, --data-format conll."
        )
    source = source or _pick_input(table, free)
    names = LABEL_NAMES + TEXT_NAMES if kind in ("tagger", "classifier") else TEXT_NAMES + LABEL_NAMES
    target = target or _pick_column(
        table, [c for c in free if c is not source and c.kind != "audio"], names, "--target"
    )
    if target is source:
        raise DataError(f'{table.path}: the column "{source.name}" is both input and target. Name another.')
    numeric = _numeric_input(kind, table, source, target)
    inputs = {"data": numeric} if numeric else _text_input(kind, table, source, target, flags)
    return inputs | {"classes": _target_options(kind, table, source, target, flags, reads_text=not numeric)}


def _is_text(column: SurveyedColumn) -> bool:
    return column.kind in ("text", "numbers")


def _pick_input(table: Survey, free: Sequence[SurveyedColumn]) -> SurveyedColumn:
    """Return the input column: one of recordings or arrays if there is one, or else one chosen by name or position."""
    for sort in ("audio", "arrays"):
        if files := [column for column in free if column.kind == sort]:
            others = [column for column in files if plain_name(column.name) not in LABEL_NAMES + TEXT_NAMES]
            return _pick_column(table, others or files, INPUT_NAMES, "--input")
    main = [column for column in free if plain_name(column.name) not in ASIDE_NAMES]
    if len(main) == 2 and not by_name(main, INPUT_NAMES):
        # The first of two columns is the input, unless its name or its few distinct values show it to be the target.
        first, second = main
        is_target = by_name([first], LABEL_NAMES + TEXT_NAMES) or 4 * len(set(first.texts)) < len(set(second.texts))
        return second if is_target else first
    return _pick_column(table, free, INPUT_NAMES, "--input")


def _pick_column(table: Survey, columns: Sequence[SurveyedColumn], names: Sequence[str], option: str) -> SurveyedColumn:
    """Return the column that has one of `names`, or else the only candidate. The error suggests the flag `option`."""
    main = [column for column in columns if plain_name(column.name) not in ASIDE_NAMES]
    main = main or [column for column in columns if plain_name(column.name) in ("tag", "speaker", "speakerid")]
    if chosen := by_name(columns, names) or (main[0] if len(main) == 1 else None):
        return chosen
    listed = ", ".join(f'"{name}"' for name in table.columns)
    raise DataError(f"{table.path}: cannot tell which of {listed} is the {option[2:]}. Name it with {option} COLUMN.")


def _text_options(table: Survey, column: SurveyedColumn, vocab: Vocab) -> dict[str, Any]:
    """Return the options of a text column whose vocabulary is built with the options `vocab`."""
    if not _is_text(column):
        raise DataError(f'{table.path}: the column "{column.name}" holds {column.kind}, not text. Name another.')
    return {"column": column.name, "vocab": vocab if len(vocab) > 1 else vocab["build"]}


def _numeric_input(kind: Kind, table: Survey, source: SurveyedColumn, target: SurveyedColumn) -> dict[str, Any] | None:
    """Return the options of the key "data" for audio features or dense numbers, or None if the input is text."""
    if source.kind == "audio":
        if kind == "tagger":
            raise DataError(f'{table.path}: a tagger needs a label for each frame. Choose "ctc" or "classifier".')
        audio = {"sample_rate": _sample_rate(table, source), "spec_augment": True}
        like_parts = [name for name in USUAL_PART_COLUMNS if plain_name(name) == plain_name(target.name)]
        no_parts = dict.fromkeys(PartOptions().implicit_part_columns(like_parts).values(), False)
        return {"column": source.name, "audio": audio, **no_parts}
    # Whole numbers are symbols.
    has_fractions = source.kind == "numbers" and any(re.search(r"\d[.,]\d", str(cell)) for cell in source.cells)
    if source.kind == "arrays" or has_fractions:
        return {"column": source.name, "dtype": "float32"}
    return None


def _text_input(kind: Kind, table: Survey, source: SurveyedColumn, target: SurveyedColumn, flags: TextFlags) -> Columns:
    """Return the options of the key "data", and for the words of a tagger or classifier those of "spelling"."""
    if kind == "tagger":
        units = _tagger_input_units(table, source, target, flags)
        # The spellings keep the case, which tells names from other words.
        word_form = flags.form(normalize="nfkc", case="lower")
        form = flags.form(normalize="nfkc" if units == "words" else "nfc")
    elif kind == "classifier":
        units = flags.units or ("words" if has_phrases(source) else "characters")
        is_words = units != "characters"
        defaults = {"normalize": "nfkc", "case": "lower", "punctuation": "split"} if is_words else {}
        word_form = form = flags.form(**defaults)
    else:  # the flag is meant for the target, unless the input is running text too
        units = (flags.units if has_phrases(source) else None) or choose_units(source)
        word_form = form = flags.form()
    if units != "words" or kind not in ("tagger", "classifier"):
        return {"data": _text_options(table, source, vocab_of_units(source, units) | form)}
    words, spellings = words_and_spellings(source, word_form, form)
    return {"data": _text_options(table, source, words), "spelling": _text_options(table, source, spellings)}


def _tagger_input_units(table: Survey, source: SurveyedColumn, target: SurveyedColumn, flags: TextFlags) -> Units:
    """Return the units that have a tag each. Raise a `DataError` for flags that would change their number."""
    units = _tagger_units(source, target)[0] if _is_text(target) else flags.units or choose_units(source)
    units = "words" if units == "subwords" else units
    if flags.units not in (None, units):
        raise DataError(f"{table.path}: has a tag for each of its {units}, so a tagger reads those. Remove --units.")
    if flags.punctuation not in (None, "keep"):
        raise DataError(f"{table.path}: its punctuation has tags too, so a tagger keeps it. Remove --punctuation.")
    return units


def _target_options(
    kind: Kind, table: Survey, source: SurveyedColumn, target: SurveyedColumn, flags: TextFlags, *, reads_text: bool
) -> dict[str, Any]:
    """Return the options of the key "classes": one class per row, one tag per input, or text."""
    if kind in ("classifier", "tagger") and not reads_text and flags.given():
        raise DataError(f"{table.path}: the model reads and writes no text. Remove {flags.given()[0]}.")
    if kind == "classifier":
        count = len(set(target.texts))
        if _is_text(target) and not 1 < count <= max(0.8 * len(target.texts), 2):
            raise DataError(
                f'{table.path}: the column "{target.name}" has {count} different values in {len(target.texts)} rows, '
                "so they cannot be classes. Name another with --target, or choose another kind of model."
            )
        return _text_options(table, target, {"build": "labels"})
    if kind == "tagger" and target.kind == "arrays":
        return {"column": target.name, "sparse": True, "dim": _largest_label(table, target) + 1}
    if kind == "tagger":
        unit = _tagger_units(source, target)[1] if source.kind == "text" else "words"
        is_known = has_phrases(target) or source.kind == "text"
        return _text_options(table, target, {"build": unit if is_known else "characters"})
    units = flags.units or choose_units(target, is_transcript=not reads_text)
    vocab = vocab_of_units(target, units, is_transcript=not reads_text) | ({} if reads_text else flags.form())
    return _text_options(table, target, vocab if kind == "ctc" else vocab | END)


def _tagger_units(source: SurveyedColumn, target: SurveyedColumn) -> tuple[Units, Units]:
    """Return the units of input and target under which the most rows have exactly one tag per input symbol."""

    def counts(column: SurveyedColumn, unit: str) -> np.ndarray:
        return np.array([len(text.split() if unit == "words" else text) for text in column.texts])

    pairs: list[tuple[Units, Units]] = [("characters", "characters"), ("characters", "words")]
    if has_phrases(source):  # the first pair wins a tie
        pairs.insert(0, ("words", "words"))
    else:
        pairs.append(("words", "words"))
    return max(pairs, key=lambda pair: int((counts(source, pair[0]) == counts(target, pair[1])).sum()))


def _sample_rate(table: Survey, column: SurveyedColumn) -> int:
    """Return the most common sample rate among about 100 recordings, but at most 16 kHz."""
    rates = Counter[int]()
    for row in table.rows[:: len(table.rows) // 100 + 1]:
        cell = row.cells.get(column.name)
        with prefix_errors(f"{row.path}:{row.line}"):
            whole = cell.recording() if isinstance(cell, AudioCell) else Recording(resolve_path(row, cell))
            rates[whole._replace(part=Part(duration=ROUNDING_SECONDS)).header().rate] += 1
    return min(rates.most_common(1)[0][0], 16000)


def _largest_label(table: Survey, column: SurveyedColumn) -> int:
    greatest = 0
    for row, cell in zip(table.rows, column.cells, strict=True):
        try:
            greatest = max(greatest, int(np.max(np.load(resolve_path(row, cell), mmap_mode="r"), initial=0)))
        except (OSError, ValueError, TypeError, EOFError, OverflowError) as error:
            raise DataError(f"{table.path}:{row.line}: {cell} is no .npy file of labels ({error}). Check it.") from None
    return greatest
