"""ConcatSeqsDataset: long sequences that are joined from those of another dataset."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.datasets.wrappers.parts import inherit_keys, make_part, no_corpus_index_error, overruled_options
from tfengine.data.io.tag_files import read_lengths, read_tag_list
from tfengine.data.options.curriculum import Stage, parse_stages
from tfengine.data.options.dataset_options import DatasetOptions, dataset_option_errors
from tfengine.data.ragged import Array, Spans
from tfengine.errors import DataError, OptionError, suggest
from tfengine.options import option_types, parse_options
from tfengine.tensor import TensorDict


@dataclass(frozen=True, kw_only=True)
class _Options:
    dataset: Any
    seq_list_file: str
    seq_len_file: str
    seq_tag_delim: str = ";"
    remove_in_between_postfix: Mapping[str, int] | None = None
    repeat_in_between_last_frame_up_to_multiple_of: Mapping[str, int] | None = None
    pad_narrow_data_to_multiple_of_target_len: Mapping[str, Sequence[str | int]] | None = None
    use_cache_manager: Literal[False] = False
    epoch_wise_filter: Mapping[Any, Mapping[str, Any]] | None = None

    def __post_init__(self) -> None:
        if not self.seq_tag_delim:
            raise OptionError("seq_tag_delim", 'is empty. Give the text between two tags, such as ";".')
        if min((self.repeat_in_between_last_frame_up_to_multiple_of or {}).values(), default=1) < 1:
            raise OptionError("repeat_in_between_last_frame_up_to_multiple_of", "needs numbers of at least 1.")
        for entry in (self.pad_narrow_data_to_multiple_of_target_len or {}).values():
            if [type(item) for item in entry] != [str, int] or int(entry[1]) < 1:
                raise OptionError("pad_narrow_data_to_multiple_of_target_len", 'needs pairs such as ("classes", 6).')


class ConcatSeqsDataset(Dataset):
    """Joins sequences of `dataset`, the pieces, along time. Each line of `seq_list_file` has the tags of one result.

    Keys without a time axis are left out.
    """

    _options_passed_on = ("random_seed_offset",)

    def __init__(self, **options: Any) -> None:
        common = option_types(DatasetOptions)
        super().__init__(**{name: value for name, value in options.items() if name in common})
        with dataset_option_errors(self.name):
            given = {name: value for name, value in options.items() if name not in common}
            self._own = own = parse_options(_Options, given, also_known=list(common))
            self._stages = parse_stages(own.epoch_wise_filter, Stage)
        self._own_order_options = ["epoch_wise_filter"] if self._stages else []
        self.dataset = make_part(self, own.dataset, f"{self.name}_pieces")
        overruled = overruled_options(self.dataset, self)
        if self.dataset._filter_files():
            overruled.append("seq_list_filter_file")
        if overruled:
            raise DataError(
                f'dataset "{self.dataset.name}", option "{overruled[0]}": has no effect, since "{self.name}" makes the '
                "order. Remove it, or move it there."
            )
        keys = [key for key in self.dataset.get_data_keys() if self.dataset.tensor(key).shape[:1] == (None,)]
        self._tensors = inherit_keys(self, {key: (self.dataset, key) for key in keys}, None, None)
        with dataset_option_errors(self.name):
            self._check_keys(keys)
        self._tags = read_tag_list(own.seq_list_file)
        self._first_piece = np.zeros(1, np.int64)
        """[num_seqs + 1]: where the pieces of each sequence begin, in the epoch of the inner dataset."""

    def _check_keys(self, keys: Sequence[str]) -> None:
        own = self._own
        scaled = own.pad_narrow_data_to_multiple_of_target_len or {}
        named = {
            "remove_in_between_postfix": list(own.remove_in_between_postfix or ()),
            "repeat_in_between_last_frame_up_to_multiple_of": list(
                own.repeat_in_between_last_frame_up_to_multiple_of or ()
            ),
            "pad_narrow_data_to_multiple_of_target_len": [*scaled, *(str(entry[0]) for entry in scaled.values())],
        }
        for option, names in named.items():
            for name in names:
                if name not in keys:
                    raise OptionError(option, f'the data has no key "{name}" with a time axis. {suggest(name, keys)}')

    def describe(self) -> TensorDict:
        return self._tensors

    def own_files(self) -> list[str]:
        return [self._own.seq_list_file, self._own.seq_len_file]

    def get_total_num_seqs(self) -> int:
        return len(self._tags)

    def corpus_tags(self, indices: Array) -> list[str]:
        return [self._tags[index] for index in indices.tolist()]

    def _is_same_seq(self, index: int, other: int) -> bool:
        return True

    def read_seq(self, index: int) -> NoReturn:
        raise no_corpus_index_error(self)

    def _pieces(self, tags: Sequence[str]) -> tuple[list[str], Array]:
        """Return the tags of all pieces, and where those of each sequence begin, as [len(tags) + 1]."""
        pieces = [tag.split(self._own.seq_tag_delim) for tag in tags]
        return list(itertools.chain(*pieces)), np.cumsum([0, *map(len, pieces)])

    @functools.cached_property
    def _listed_lengths(self) -> Array:
        pieces, first = self._pieces(self._tags)
        return np.add.reduceat(read_lengths(self._own.seq_len_file, pieces), first[:-1])

    def _default_sort_lengths(self) -> Array:
        return self._listed_lengths

    def _select_seqs(self, order: Array, epoch: int) -> Array:
        for first, last, stage in self._stages:
            if first <= epoch <= last and not self.placement.whole:
                order = stage.apply(order, self._listed_lengths, ())
        return order

    def init_seq_order(
        self, epoch: int | None = None, seq_list: Sequence[str] | None = None, seq_order: Sequence[int] | None = None
    ) -> bool:
        super().init_seq_order(epoch, seq_list, seq_order)
        pieces, self._first_piece = self._pieces(self._epoch_tags())
        return self.dataset.init_seq_order(epoch, seq_list=pieces)

    def _pieces_of(self, seq_idx: Array) -> tuple[Array, Array]:
        """Return the inner `seq_idx` of all pieces of these sequences, and how many each sequence has."""
        counts = self._first_piece[seq_idx + 1] - self._first_piece[seq_idx]
        return Spans(self._first_piece[seq_idx], counts).rows(), counts

    def _joined_lengths(self, key: str, stored: Mapping[str, Array], counts: Array) -> Array:
        """Return how many frames of `key` each piece contributes. The last piece of a sequence stays as it is."""
        own, lengths = self._own, stored[key]
        if key in (own.remove_in_between_postfix or {}):
            lengths = np.maximum(lengths - 1, 0)
        if multiple := (own.repeat_in_between_last_frame_up_to_multiple_of or {}).get(key):
            lengths = lengths + -lengths % multiple
        if entry := (own.pad_narrow_data_to_multiple_of_target_len or {}).get(key):
            lengths = stored[str(entry[0])] * int(entry[1])
        is_last = np.isin(np.arange(len(lengths)), np.cumsum(counts) - 1)
        return np.where(is_last, stored[key], lengths)

    def get_lengths(self, seq_idx: Array) -> dict[str, Array]:
        pieces, counts = self._pieces_of(seq_idx)
        stored, starts = self.dataset.get_lengths(pieces), np.cumsum(counts) - counts
        return {key: np.add.reduceat(self._joined_lengths(key, stored, counts), starts) for key in self._tensors}

    def read_rows(self, seq_idx: Array, spans: Mapping[str, Spans]) -> dict[str, Array]:
        pieces, counts = self._pieces_of(seq_idx)
        stored = self.dataset.get_lengths(pieces)
        found = self.dataset.get_rows(pieces, {key: Spans(np.zeros_like(stored[key]), stored[key]) for key in spans})
        first_pieces, rows = np.cumsum(counts) - counts, {}
        for key, wanted in spans.items():
            lengths, available = self._joined_lengths(key, stored, counts), stored[key].copy()
            starts = np.cumsum(available) - available
            if key in (self._own.remove_in_between_postfix or {}):
                is_inner = ~np.isin(np.arange(len(pieces)), first_pieces + counts - 1)
                self._check_postfix(key, found[key], pieces[is_inner], Spans(starts[is_inner], available[is_inner]))
                available[is_inner] -= 1
            for piece in pieces[(available == 0) & (lengths > 0)][:1]:
                raise DataError(f'{self.dataset.describe_seq(piece)}, key "{key}": has no frame to repeat. Remove it.')
            # A piece that has to grow repeats its last frame.
            frames = np.minimum(Spans(starts, lengths).rows(), np.repeat(starts + available - 1, lengths))
            seq_starts = (np.cumsum(lengths) - lengths)[first_pieces]
            rows[key] = found[key][frames[Spans(seq_starts + wanted.start, wanted.length).rows()]]
        return rows

    def _check_postfix(self, key: str, rows: Array, pieces: Array, spans: Spans) -> None:
        """Raise a `DataError` unless each of the `pieces`, which are these `spans` of `rows`, ends in the postfix."""
        postfix = (self._own.remove_in_between_postfix or {})[key]
        for piece, start, length in zip(pieces, *spans, strict=True):
            if not length or not np.array_equal(rows[start + length - 1], postfix):
                raise DataError(
                    f'{self.dataset.describe_seq(piece)}, key "{key}": does not end in the label {postfix}. '
                    'Correct "remove_in_between_postfix", or the data.'
                )

    def use_workers(self, count: int, buffer_size: int = 0) -> None:
        self.dataset.use_workers(count, buffer_size)

    @property
    def prefetch_depth(self) -> int:
        return self.dataset.prefetch_depth

    def prefetch(self, seq_idx: Array) -> None:
        self.dataset.prefetch(self._pieces_of(seq_idx)[0])
