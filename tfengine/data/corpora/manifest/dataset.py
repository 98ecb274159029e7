"""ManifestDataset: a table with a row for each sequence."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, final

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.corpora.audio.features import Perturbation
from tfengine.data.corpora.audio.recordings import Header
from tfengine.data.corpora.corpus import (
    files_of_options,
    init_corpus_options,
    logger,
    naming_seq_in_errors,
    prefix_errors,
    refuse_missing_keys,
    set_vocabularies,
)
from tfengine.data.corpora.manifest.columns import AudioColumn, Column, TextColumn, cell_text
from tfengine.data.corpora.manifest.options import ManifestOptions, build_vocabularies
from tfengine.data.corpora.manifest.shared_audio import PART_REMEDY
from tfengine.data.corpora.manifest.tables import Row, Table
from tfengine.data.corpora.memory.table import MemoryTable
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.io.file_stamp import WatchedFiles
from tfengine.data.io.tag_files import read_tag_list
from tfengine.data.ragged import Array, Spans
from tfengine.errors import DataError, OptionError, suggest
from tfengine.progress import count_progress
from tfengine.tensor import TensorDict

_MAX_LOGGED = 5


@final
class ManifestDataset(Dataset):
    """Reads a table with a row for each sequence. Each entry of `columns` makes one key.

    Every row is validated at the start, so that a bad one cannot end a run hours later. `skipped` has a message for
    each row that `skip_bad_rows` left out.
    """

    block_size = 1024
    counts_vectors_as_one = True

    def __init__(self, **options: Any) -> None:
        self._given = given = init_corpus_options(self, ManifestOptions, options)
        tables = given.read_tables()
        if unknown := [key for key in given.vocabularies or () if key not in given.keys]:
            raise DataError(
                f'dataset "{self.name}": "vocabularies" has the key "{unknown[0]}". {suggest(unknown[0], given.keys)}'
            )
        if given.recipes and given.split and given.split[0]:
            raise DataError(
                f'dataset "{self.name}": a vocabulary built from the "split" {given.split} would number its symbols '
                'differently from that of the training rows. Pass "vocabularies": train_set.vocabularies.'
            )
        rows = list(given.tagged_rows(tables))
        built = {**build_vocabularies([(given, [row for _, row in rows])]), **(given.vocabularies or {})}
        self.builds_vocabulary = bool(given.recipes)
        self._columns = {key: self._make_column(key, tables, built) for key in given.keys}
        set_vocabularies(self, {key: c.vocabulary for key, c in self._columns.items() if isinstance(c, TextColumn)})
        self._option_files = files_of_options(options, self.vocabularies)
        self._table_files = [file for table in tables for file in table.files]
        self._files = WatchedFiles()
        for column in self._columns.values():
            column.files = self._files
        self._rows: list[Row] = []
        self._sizes: dict[str, list[int | Header]] = {key: [] for key in self._columns}
        self._missing_targets: dict[str, str] = {}
        self.skipped: list[str] = []
        filter_file = self.options.seq_list_filter_file
        self._filter = set(read_tag_list(filter_file)) if filter_file else None
        with count_progress(f"checking {given.path}", len(rows)) as advance:
            self._tags = self._index_rows(rows, advance)

    def _make_column(self, key: str, tables: Sequence[Table], built: Mapping[str, Vocabulary]) -> Column:
        try:
            return self._given.make_column(key, lambda: tables, built)
        except OptionError as error:
            raise DataError(f'dataset "{self.name}", key "{key}", {error}') from None

    def _index_rows(self, rows: Sequence[tuple[str, Row]], advance: Callable[[int], None]) -> list[str]:
        """Keep the good rows with their sizes, and return their tags."""
        tagged: dict[str, Row] = {}
        for tag, row in rows:
            advance(1)
            place = f'{row.path}:{row.line}: sequence "{tag}"' if tag else f"{row.path}:{row.line}"
            try:
                with prefix_errors(place):
                    self._check_row(row, tag, tagged.get(tag))
                sizes = {key: self._measure(key, row, tag, place) for key in self._columns}
            except DataError as error:
                if isinstance(self._given.path, MemoryTable) and not self._given.skip_bad_rows:
                    raise
                if not self._given.skip_bad_rows:
                    raise DataError(f'{error} To leave such rows out, set "skip_bad_rows": True.') from None
                self.skipped.append(str(error))
                continue
            tagged[tag] = row
            for key, size in sizes.items():
                self._sizes[key].append(size)
        self._rows = list(tagged.values())
        self._report_skipped()
        return list(tagged)

    def _check_row(self, row: Row, tag: str, same_tag: Row | None) -> None:
        if row.error:
            raise DataError(row.error)
        if not tag:
            raise DataError("the cell that names the sequence is empty. Fill it in.")
        if same_tag:
            message = (
                f'{same_tag.path}:{same_tag.line} has the same tag. Remove one row, or choose another "tag_column".'
            )
            if any(isinstance(column, AudioColumn) for column in self._columns.values()):
                message += f" {PART_REMEDY}"
            raise DataError(message)

    def _measure(self, key: str, row: Row, tag: str, place: str) -> int | Header:
        """Validate one cell, and return its length or audio header. A cell that will never be read may be bad."""
        column = self._columns[key]
        try:
            with prefix_errors(f'{place}, column "{column.name}"'):
                return column.measure(row, tag, self.seq_random, thorough=self._given.skip_bad_rows)
        except DataError as error:
            if self._filter is not None and tag not in self._filter:  # it may have symbols that training lacks
                return len(np.atleast_1d(self._placeholder(key)))
            if not self._given.may_lack(key):
                raise
            self._missing_targets.setdefault(key, f"{error} To search without references, pass ++search_do_eval False.")
            return len(np.atleast_1d(self._placeholder(key)))

    def _report_skipped(self) -> None:
        if not self._rows and not self.skipped:
            raise DataError(f'{self._given.path}: no row lies in the "split" {self._given.split}. Widen it.')
        if not self._rows:
            raise DataError(f"{self._given.path}: all its rows are bad. The first: {self.skipped[0]}")
        for message in self.skipped[:_MAX_LOGGED]:
            logger.warning("skipped %s", message)
        if self.skipped:
            total = len(self.skipped) + len(self._rows)
            logger.warning('dataset "%s": skipped %d of %d rows.', self.name, len(self.skipped), total)

    def own_files(self) -> list[str]:
        return [*self._option_files, *self._table_files, *self._files.paths()]

    def absent_keys(self) -> set[str]:
        names = {key: column.name for key, column in self._columns.items() if self._given.may_lack(key)}
        return {key for key, name in names.items() if all(row.cells.get(name) in (None, "") for row in self._rows)}

    def describe(self) -> TensorDict:
        return TensorDict(
            {
                key: {**column.description, "available_for_inference": self._given.keys[key].is_input(key)}
                for key, column in self._columns.items()
            }
        )

    def get_total_num_seqs(self) -> int:
        return len(self._rows)

    def source_of(self, index: int) -> str:
        return f"{self._rows[index].path}:{self._rows[index].line}"

    def text_of(self, index: int, key: str) -> str:
        with naming_seq_in_errors(self, index):
            return cell_text(self._rows[index].cells.get(self._columns[key].name))

    def cells_of(self, key: str) -> list[Any]:
        """Return the cell of each row that the key is made from."""
        return [row.cells.get(self._columns[key].name) for row in self._rows]

    def corpus_tags(self, indices: Array) -> list[str]:
        return [self._tags[index] for index in indices.tolist()]

    def corpus_lengths(self, indices: Array) -> dict[str, Array]:
        if any(isinstance(c, AudioColumn) and not c.features.has_plain_lengths for c in self._columns.values()):
            return super().corpus_lengths(indices)
        return {key: self._lengths(key, indices, perturbed=True) for key in self._columns}

    def _default_sort_lengths(self) -> Array:
        key = "data" if "data" in self._columns else next(iter(self._columns))
        return self._lengths(key, np.arange(len(self._rows)), perturbed=False)

    def _lengths(self, key: str, indices: Array, *, perturbed: bool) -> Array:
        """Return the key's lengths [n] from the stored sizes, with speed perturbation and padding if `perturbed`."""
        column, lengths = self._columns[key], []
        for index in indices.tolist():
            size = self._sizes[key][index]
            if isinstance(size, Header) and isinstance(column, AudioColumn):
                perturbation = Perturbation(skips_padding=True)
                if perturbed:
                    perturbation = column.features.perturbation(self._tags[index], self.seq_random)
                size = column.features.num_frames(size, perturbation)
            lengths.append(size)
        return np.array(lengths, np.int64)

    def read_seq(self, index: int) -> dict[str, Array]:
        seq = {}
        for key, column in self._columns.items():
            try:
                with naming_seq_in_errors(self, index):
                    seq[key] = column.read(self._rows[index], self._tags[index], self.seq_random)
            except DataError:
                if key not in self._missing_targets:
                    raise
                seq[key] = self._placeholder(key)
        return seq

    def read_rows(self, seq_idx: Array, spans: Mapping[str, Spans]) -> dict[str, Array]:
        refuse_missing_keys(self, spans, self._missing_targets)
        return super().read_rows(seq_idx, spans)

    def _placeholder(self, key: str) -> Array:
        """Return zeros for a target that inference data lacks. `read_rows` keeps them out of batches."""
        tensor = self.tensor(key)
        return np.zeros([size or 0 for size in tensor.shape], object if tensor.dtype == "string" else tensor.dtype)
