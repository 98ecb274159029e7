"""Dataset: a corpus (`SeqStore`), its order in the current epoch (`EpochOrder`), and reading it in that order."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tfengine.data.base.epoch_order import EpochOrder
from tfengine.data.base.labels import LabelMap, are_named, check_vocabulary
from tfengine.data.base.seq_store import blaming
from tfengine.data.batch import Pieces
from tfengine.data.batching.batch_set import BatchSetGenerator
from tfengine.data.batching.planning import Planner
from tfengine.data.options.batch_options import BatchOptions
from tfengine.data.placement import Placement
from tfengine.data.ragged import Array, Seq, Spans
from tfengine.errors import DataError, suggest
from tfengine.limits import SEQ_LENGTH
from tfengine.options import parse_options
from tfengine.tensor import Tensor


class Dataset(EpochOrder):
    """A subclass defines `describe`, `get_total_num_seqs` and `read_seq`, and may override more for speed.

    An `index` is a position in the corpus. A `seq_idx` is a position in the current epoch's order.
    """

    block_size: int = 32
    """How many sequences are planned at a time. Raise it where `corpus_lengths` is cheap."""

    handed_on: Sequence[str] = ()
    """The options that the constructor has passed to other datasets, so that a later change would have no effect."""

    lent_placement: tuple[Placement, Placement] | None = None
    """The dataset's own placement, and the one that a call of `batches` has put in its place."""

    old_pass: tuple[int, int] | None = None
    """The epoch and number of ranks that `finish_old_pass` was given."""

    _label_maps: Sequence[tuple[str, LabelMap]] = ()

    # Labels

    def label_names(self, key: str) -> list[str]:
        """Empty unless the ids or the columns of the key have real names."""
        names, tensor = self.labels.get(key, []), self._description.get(key)
        fits = tensor is not None and (tensor.sparse or tensor.dim == len(names))
        return list(names) if fits and are_named(names) else []

    def adopt_labels(self, key: str, wanted: Sequence[str], owner: str) -> None:
        """From now on, give the key the ids that its labels have in `wanted`. `owner` names their source."""
        if not (names := self.label_names(key)) or not are_named(wanted):
            return
        place = f'dataset "{self.name}", key "{key}"'
        if label_map := LabelMap.between(names, wanted, place, owner):
            if vocabulary := self.vocabularies.get(key):
                check_vocabulary(place, vocabulary, wanted, owner)
            self._label_maps = (*self._label_maps, (key, label_map))
        if label_map or len(wanted) > len(names):
            self.labels = {**self.labels, key: list(wanted)}

    def incomplete_keys(self) -> dict[str, str]:
        """The keys that some sequences lack, each with the name of a part that lacks it."""
        inner = [dataset.incomplete_keys() for dataset in self.nested()]
        return {key: part for keys in inner for key, part in keys.items() if key in self._description}

    def absent_keys(self) -> set[str]:
        """The targets that are described, but that no sequence has."""
        return set()

    # Among other datasets, workers and ranks

    def close(self) -> None:
        """End the workers now rather than when the dataset is collected. Reading on starts new ones."""
        self._reader.close()
        for dataset in self.nested():
            dataset.close()

    def nested(self) -> list["Dataset"]:
        """The datasets inside this one. By default, the attributes that are datasets."""
        return [value for value in vars(self).values() if isinstance(value, Dataset)]

    def own_files(self) -> list[str]:
        """The paths that this class reads, without those of its parts and of the options that all datasets have."""
        return []

    def source_files(self) -> list[str]:
        """Every file that this dataset and those inside it read, each once."""
        listed = [self.options.seq_list_filter_file, self.options.seq_order_seq_lens_file]
        inner = [path for dataset in self.nested() for path in dataset.source_files()]
        return list(dict.fromkeys(os.fspath(path) for path in (*self.own_files(), *listed, *inner) if path))

    def set_placement(self, placement: Placement) -> None:
        self.placement = placement
        self._reader.start_over()
        for dataset in self.nested():
            dataset.set_placement(placement)

    def finish_old_pass(self, epoch: int, num_ranks: int) -> None:
        """So many ranks of tfengine 0.1.0 began the pass of that epoch. Its files keep the shares that they had."""
        self.old_pass = epoch, num_ranks
        for dataset in self.nested():
            dataset.finish_old_pass(epoch, num_ranks)

    @property
    def shards_itself(self) -> bool:
        """Whether each rank gets a part of its own already, so that its batches must not be sliced again."""
        return any(dataset.shards_itself for dataset in self.nested())

    # Batches. The planner and the provider reach an epoch's data through these methods alone.

    def generate_batches(self, **options: Any) -> BatchSetGenerator:
        """Plan the current epoch. The options are the fields of `BatchOptions`."""
        with blaming(self.name):
            return BatchSetGenerator(Planner(self, parse_options(BatchOptions, options)))

    def length_blocks(self, first: int = 0) -> Iterator[Pieces]:
        """The epoch's whole sequences from `first` on, in order, some at a time."""
        while (end := self.count_up_to(first + self.block_size)) > first:
            seq_idx = np.arange(first, end)
            with self.reading(first, end):
                lengths = self.get_lengths(seq_idx)
            pieces = Pieces.whole(seq_idx, lengths)
            if pieces.length.max(initial=0) > SEQ_LENGTH.value:
                raise DataError(SEQ_LENGTH.exceeded(f"{self.place(first + pieces.length.max(0).argmax())}: has"))
            yield pieces
            first = end

    def stretches(self, frames: int = 20_000) -> Iterator[tuple[Array, dict[str, Array]]]:
        """The epoch's `seq_idx` and lengths, few enough at a time to read into memory."""
        for block in self.length_blocks():
            groups = np.cumsum(block.length.max(axis=0)) // frames
            for at in np.split(np.arange(len(block)), np.flatnonzero(np.diff(groups)) + 1):
                yield block.seq_idx[at], dict(zip(block.keys, block.length[:, at], strict=True))

    def get_lengths(self, seq_idx: Array) -> dict[str, Array]:
        order = self.get_current_seq_order()
        lengths = self.corpus_lengths(order[seq_idx])
        if self._reader.gives_lengths and self.seqs_ahead and len(seq_idx):
            following = order[seq_idx[-1] + 1 :][: len(seq_idx) + self.seqs_ahead]
            self._reader.announce(self, following.tolist())
        return lengths

    def get_tags(self, seq_idx: Array) -> list[str]:
        return self.corpus_tags(self.get_current_seq_order()[seq_idx])

    def epoch_tags(self) -> list[str]:
        return self.get_tags(np.arange(self.num_seqs))

    def rows(self, seq_idx: Array, spans: Mapping[str, Spans]) -> dict[str, Array]:
        """`read_rows`, with the ids of the adopted labels."""
        rows = self.read_rows(seq_idx, spans)
        for key, label_map in self._label_maps:
            if key in rows:
                rows[key] = label_map.apply(rows[key])
        return rows

    def read_rows(self, seq_idx: Array, spans: Mapping[str, Spans]) -> dict[str, Array]:
        """For each key, one span of frames from each of these sequences, end to end."""
        seqs, rows = self._whole_seqs(seq_idx), {}
        for key, (starts, lengths) in spans.items():
            parts = [seq[key][start : start + n] for seq, start, n in zip(seqs, starts, lengths, strict=True)]
            if len(short := np.flatnonzero(lengths != [len(part) for part in parts])):
                raise DataError(
                    f'{self.place(seq_idx[short[0]])}, key "{key}": has fewer frames than were planned. '
                    "Within an epoch, read_seq and corpus_lengths must always give the same lengths."
                )
            # An empty list counts as floats, which must not change the type of the rest.
            rows[key] = np.concatenate([part for part in parts if len(part)] or parts)
        return rows

    def _whole_seqs(self, seq_idx: Array) -> list[Seq]:
        indices = self.get_current_seq_order()[seq_idx].tolist()
        self._reader.held.move_on_to(indices)
        return list(self._reader.read(self, indices))

    def get_seqs(self, seq_idx: Array) -> list[Seq]:
        """Whole sequences in the described shapes. The caller owns the arrays."""
        lengths = self.get_lengths(seq_idx)
        rows = self.rows(seq_idx, {key: Spans(np.zeros_like(n), n) for key, n in lengths.items()})
        columns = {
            key: np.split(rows[key], np.cumsum(lengths[key])[:-1]) if tensor.shape else rows[key]
            for key, tensor in self._description.items()
        }
        return [{key: np.asarray(column[at]) for key, column in columns.items()} for at in range(len(seq_idx))]

    @contextmanager
    def reading(self, start: int, end: int) -> Iterator[None]:
        """Note these sequences on an exception that does not say where it arose."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, DataError) and not hasattr(error, "__notes__"):
                error.add_note(f'while reading dataset "{self.name}", sequences {start} to {end - 1} of the epoch')
            raise

    def place(self, seq_idx: int) -> str:
        """The words that point to a sequence in a message."""
        return f'dataset "{self.name}", sequence "{self.get_tag(seq_idx)}"'

    # One sequence or key at a time, under RETURNN's names

    def is_less_than_num_seqs(self, seq_idx: int) -> bool:
        return seq_idx < self.count_up_to(seq_idx + 1)

    def load_seqs(self, start: int, end: int) -> None:
        """Nothing needs loading: any sequence can be read at any time."""

    def finish_epoch(self, *, free_resources: bool = False) -> None:
        if free_resources:
            self.close()

    def get_corpus_seq_idx(self, seq_idx: int) -> int:
        return int(self.get_current_seq_order()[seq_idx])

    def get_tag(self, seq_idx: int) -> str:
        return self.get_tags(np.array([seq_idx]))[0]

    def get_seq_length(self, seq_idx: int) -> dict[str, int]:
        lengths = self.get_lengths(np.array([seq_idx]))
        return {key: int(length[0]) for key, length in lengths.items()}

    def get_data(self, seq_idx: int, key: str) -> Array:
        return self.get_seqs(np.array([seq_idx]))[0][self.tensor(key).name]

    def tensor(self, key: str) -> Tensor:
        """The description of one key."""
        if key not in self._description:
            raise DataError(f'dataset "{self.name}": has no key "{key}". {suggest(key, self._description)}')
        return self._description[key].with_name(key)

    def get_data_keys(self) -> list[str]:
        return list(self._description)

    def get_target_list(self) -> list[str]:
        return [key for key in self._description if key != "data"]

    def get_data_dim(self, key: str) -> int:
        return self.tensor(key).dim or 1

    def get_data_shape(self, key: str) -> list[int | None]:
        """The shape of one frame."""
        tensor = self.tensor(key)
        return list(tensor.shape[1:] if tensor.dynamic_dims else tensor.shape)

    def get_data_dtype(self, key: str) -> str:
        return self.tensor(key).dtype

    def is_data_sparse(self, key: str) -> bool:
        return self.tensor(key).sparse
