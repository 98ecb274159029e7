"""The kinds of column in a manifest. Each turns one cell into one array."""

import abc
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from tfengine.data.corpora.audio.decoder import AudioIndex
from tfengine.data.corpora.audio.features import AudioFeatures, SeqRandom
from tfengine.data.corpora.audio.recordings import Header, PartError, Recording
from tfengine.data.corpora.manifest.cells import ArrayCell, AudioCell
from tfengine.data.corpora.manifest.parts import PartOptions
from tfengine.data.corpora.manifest.tables import Row, resolve_path
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.corpora.vocabularies.built import Recipe
from tfengine.data.io.file_stamp import WatchedFiles
from tfengine.data.ragged import Array
from tfengine.errors import DataError, OptionError
from tfengine.limits import SEQ_LENGTH
from tfengine.tensor import Tensor

AUDIO_DEFAULTS = {"features": "log_mel", "sample_rate": 16000}
# A fixed scale, because subtracting each recording's own mean would erase the spectrum of a tone or a single word.
_LOG_MEL_SCALE = {"norm_mean": -7, "norm_std_dev": 4}
# "1,234" is left out: its comma may be a thousands separator.
_DECIMAL_COMMA = re.compile(r"(?![+-]?[1-9]\d{0,2},\d{3}$)[+-]?\d+,\d+([eE][+-]?\d+)?")


@dataclass(frozen=True, kw_only=True)
class ColumnOptions(PartOptions):
    """One entry of the option `columns`: the column to read for a key, and how to read it."""

    column: str
    audio: Mapping[str, Any] | None = None
    vocab: Any = None
    dim: int | None = None
    shape: Sequence[int | None] | None = None
    sparse: bool = False
    dtype: str | None = None
    available_for_inference: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.audio is None:
            for name, value in self.part_options().items():
                if value is not True:
                    raise OptionError(name, 'names a part of a recording. Give it beside "audio".')
        if self.audio is not None and self.vocab is not None:
            raise OptionError("vocab", 'cannot be combined with "audio". Give the text a key of its own.')
        if self.audio is not None or self.vocab is not None:
            for name in ("dim", "shape", "sparse", "dtype"):
                if getattr(self, name) not in (None, False):
                    raise OptionError(name, 'follows from "audio" or "vocab". Remove it.')
        if self.sparse and not self.dim:
            raise OptionError("dim", "missing. Give the number of labels.")
        Recipe.find(self.vocab)  # raises for a bad value

    def is_input(self, key: str) -> bool:
        """Return whether the key is available for inference. By default, labels and "classes" are targets instead."""
        if self.available_for_inference is not None:
            return self.available_for_inference
        if key == "data" or self.audio is not None:
            return True
        if recipe := Recipe.find(self.vocab):
            return recipe.build == "spellings"
        return not (self.vocab or self.sparse or key == "classes")


def cell_text(cell: Any) -> str:
    """Return a cell's words with single spaces between them, so that a line break in a cell changes nothing."""
    if isinstance(cell, list) and all(isinstance(item, str | int) for item in cell):
        cell = " ".join(map(str, cell))
    if cell is None:
        raise DataError("has no text. Fill it in.")
    if not isinstance(cell, str | int | float):
        raise DataError(f"found {reprlib.repr(cell)}. Write text.")
    return " ".join(str(cell).split())


class Column(abc.ABC):
    """Reads one column of a manifest, a row at a time."""

    description: dict[str, Any]
    """The arguments of its `Tensor`."""
    files: WatchedFiles | None = None
    """Detects changed files. Only a dataset sets it: for prediction, a file may get new content under the same name."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abc.abstractmethod
    def read(self, row: Row, tag: str, seq_random: SeqRandom) -> Array:
        """Return the array for the row's cell. `seq_random(tag)` seeds any augmentation."""

    def measure(self, row: Row, tag: str, seq_random: SeqRandom, *, thorough: bool) -> int | Header:
        """Validate the cell, and return its length or, for audio, its header. `thorough` decodes audio too."""
        return len(np.atleast_1d(self.read(row, tag, seq_random)))

    def _cell(self, row: Row, *, may_be_empty: bool = False) -> Any:
        cell = row.cells.get(self.name)
        if cell is None or (cell == "" and not may_be_empty):
            raise DataError("has no value. Fill it in.")
        return cell

    def _path(self, row: Row) -> str:
        """Return the path in the cell, resolved relative to the manifest."""
        return self._watch(resolve_path(row, self._cell(row)))

    def _watch(self, path: str) -> str:
        return self.files.watch(path) if self.files else path


@final
class AudioColumn(Column):
    """A column of audio paths, which gives features [time, features]."""

    def __init__(self, given: ColumnOptions, augment: bool) -> None:
        super().__init__(given.column)
        self._given, self._indexes = given, dict[str, AudioIndex]()
        options = {**AUDIO_DEFAULTS, **(given.audio or {})}
        scale = _LOG_MEL_SCALE if options["features"] == "log_mel" else {}
        self.features = AudioFeatures({**scale, **options}, augment)
        self.description = {"shape": self.features.shape}

    def read(self, row: Row, tag: str, seq_random: SeqRandom) -> Array:
        return self.features.compute(self.recording(row), tag, seq_random)

    def measure(self, row: Row, tag: str, seq_random: SeqRandom, *, thorough: bool) -> Header:
        try:
            header = self.recording(row).header()
        except PartError as error:
            raise DataError(f"{error} {self._given.remedy(row)}".rstrip()) from None
        if thorough:
            self.read(row, tag, seq_random)
        self.features.num_frames(header)
        return header

    def recording(self, row: Row) -> Recording:
        """Return the row's recording. A file with parts is indexed once, so that each part can be found by seeking."""
        cell, part = self._cell(row), self._given.part_of(row)
        if isinstance(cell, AudioCell):
            self._watch(cell.file)
            whole = cell.recording()
            if whole.content is None and whole.path != cell.file:
                self._watch(whole.path)
        else:
            whole = Recording(self._path(row))
        if part.start and whole.path not in self._indexes:
            self._indexes[whole.path] = whole.make_index()
        return whole._replace(part=part, seek_index=self._indexes.get(whole.path))


@final
class TextColumn(Column):
    """A column of text, which gives label ids [time]. "labels" give one id, and "spellings" [time, word length]."""

    def __init__(self, name: str, vocabulary: Vocabulary) -> None:
        super().__init__(name)
        self.vocabulary = vocabulary
        self._shape = vocabulary.shape
        self.description = {"shape": self._shape, "dim": len(vocabulary.labels), "sparse": True}

    def read(self, row: Row, tag: str, seq_random: SeqRandom) -> Array:
        cell = self._cell(row, may_be_empty=bool(self._shape))
        keeps_lines = isinstance(cell, str) and self.vocabulary.keeps_lines
        ids = self.vocabulary.get_seq(re.sub("\r\n?", "\n", cell).strip() if keeps_lines else cell_text(cell))
        return np.array(ids, np.int32).reshape([size or -1 for size in self._shape])


@final
class ValueColumn(Column):
    """A column of numbers, in the cell or in the .npy file that it names; or of raw text, with the dtype "string".

    The shape and dtype are inferred from `rows`. `decimal_commas` has the manifests whose numbers may have such commas.
    """

    def __init__(self, key: str, options: ColumnOptions, rows: Sequence[Row], decimal_commas: set[str]) -> None:
        super().__init__(options.column)
        self._decimal_commas, self._is_text = decimal_commas, options.dtype == "string"
        shape = options.shape
        if shape is None:
            shape = (None, options.dim) if options.dim and not options.sparse else self._infer_shape(rows)
        self.description = {"shape": shape, "dim": options.dim, "sparse": options.sparse, "dtype": options.dtype}
        if options.dtype is None and options.shape is None:
            self.description |= self._infer_labels(rows, expected=options.sparse or key == "classes")
        self._tensor = Tensor(self.name, **self.description)

    def _readable_values(self, rows: Sequence[Row]) -> Iterator[Array]:
        """Yield the values of each row that can be read."""
        if self._is_text:
            return
        for row in rows:
            with suppress(DataError):  # reported when the row is measured
                yield self._values(row)

    def _infer_labels(self, rows: Sequence[Row], *, expected: bool) -> dict[str, Any]:
        """Return the `Tensor` arguments for labels if the column holds labels, and otherwise an empty dict.

        Non-negative whole numbers are labels if their files store integers, or if labels are `expected`. The number of
        labels is not inferred, since it would differ between manifests.
        """
        ranks = set()
        for values in self._readable_values(rows):
            could_be = values.ndim < 2 and (expected or values.dtype.kind in "iu")
            if not could_be or not np.all((values >= 0) & (values < 2**31) & (values == np.floor(values))):
                return {}
            ranks.add(values.ndim)
        return {"shape": (None,) * max(ranks), "sparse": True} if ranks else {}

    def _infer_shape(self, rows: Sequence[Row]) -> tuple[int | None, ...]:
        """Return the shape of the first readable cell, with time on the first axis."""
        shape = next((values.shape for values in self._readable_values(rows)), ())
        return (None, *shape[1:]) if shape else ()

    def read(self, row: Row, tag: str, seq_random: SeqRandom) -> Array:
        """Return the cell's values in the column's shape and dtype. Raises a `DataError` if they do not fit those."""
        if self._is_text:
            return np.array(cell_text(self._cell(row, may_be_empty=True)), object)
        values, tensor = self._values(row), self._tensor
        if values.ndim < len(tensor.shape) and not values.ndim:
            values = values[None]
        sizes = zip(tensor.shape, values.shape, strict=False)
        if values.ndim != len(tensor.shape) or any(size not in (None, found) for size, found in sizes):
            raise DataError(f'has the shape {values.shape}, not {tensor.shape}. Correct it, or the column\'s "shape".')
        with np.errstate(all="ignore"):
            cast = values.astype(tensor.dtype)
        wrong = ~np.isfinite(cast) if cast.dtype.kind == "f" else cast != values
        labels = tensor.dim if tensor.sparse else None
        if labels:
            wrong = wrong | (cast < 0) | (cast >= labels)
        if wrong.any():
            kind = f"label in 0 to {labels - 1}" if labels else f"finite {tensor.dtype}"
            raise DataError(f"{values[wrong].flat[0]:g} is no {kind}. Correct it.")
        return cast

    def _values(self, row: Row) -> Array:
        """Parse the cell, or load the array that it names."""
        cell = self._cell(row, may_be_empty=True)
        if isinstance(cell, ArrayCell):
            self._watch(cell.file)
            return cell.load()
        if isinstance(cell, str) and cell.lower().endswith(".npy"):
            return _load_array(self._path(row))
        numbers = cell
        if isinstance(cell, str):
            numbers = cell.replace("\u2212", "-").split()
            if row.path in self._decimal_commas:
                numbers = [item.replace(",", ".") if _DECIMAL_COMMA.fullmatch(item) else item for item in numbers]
            if len(numbers) == 1:
                numbers = numbers[0]
            elif not numbers:
                numbers = self._cell(row)  # raises for an empty cell
        try:
            return np.array(numbers, np.float64)
        except (ValueError, TypeError, OverflowError):
            raise DataError(
                f"found {reprlib.repr(cell)}. Write numbers such as 1234.5 or the path of a .npy file, "
                'or give the column a "vocab" or "audio".'
            ) from None


def _load_array(path: str) -> Array:
    """Load a .npy file of real numbers, after validating its header."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")  # a header that claims a huge size allocates nothing
    except OSError as error:
        raise DataError(f"{path} cannot be read ({error.strerror}). Check the path.") from None
    except Exception as error:  # a damaged header raises errors of many kinds
        raise DataError(f"{path} is no whole .npy file of numbers ({error}). Write it with numpy.save.") from None
    if array.dtype.kind not in "biuf":
        raise DataError(f"{path} holds {array.dtype} values. Save real numbers.")
    if array.ndim and len(array) > SEQ_LENGTH.value:
        raise DataError(SEQ_LENGTH.exceeded(f"{path} has"))
    try:  # not from the mapping, which gives SIGBUS if the file is truncated meanwhile
        return np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"{path} has changed while it was read ({error}). Start the job again.") from None
