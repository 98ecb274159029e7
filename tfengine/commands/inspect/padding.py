"""Compute how much of the batches would be padding under each sequence ordering, from the lengths alone."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, final

from tfengine.commands.inspect.data_warnings import collect_warnings
from tfengine.data import Dataset
from tfengine.data.batching.batch import Batch
from tfengine.data.ragged import Array
from tfengine.progress import count_progress
from tfengine.tensor import TensorDict


@dataclass(frozen=True)
class Padding:
    """The number of batches and their padding under one ordering."""

    ordering: str
    is_configured: bool
    batches: int
    shares: dict[str, float]
    """The fraction of padded frames, for each key with a time axis."""


@final
class _LengthsOnlyDataset(Dataset):
    """A dataset with the tags and lengths of another, so that batches can be planned without reading data."""

    block_size = 65536

    def __init__(self, original: Dataset, lengths: Mapping[str, Array], tags: Sequence[str], **options: Any) -> None:
        super().__init__(name=original.name, **options)
        self._tensors = {key: original.tensor(key) for key in lengths}
        self._lengths, self._tags = lengths, tags
        self._counts_vectors_as_one = original.counts_vectors_as_one

    @property
    def counts_vectors_as_one(self) -> bool:
        return self._counts_vectors_as_one

    def describe(self) -> TensorDict:
        return TensorDict(self._tensors)

    def get_total_num_seqs(self) -> int:
        return len(self._tags)

    def corpus_tags(self, indices: Array) -> list[str]:
        return [self._tags[index] for index in indices.tolist()]

    def corpus_lengths(self, indices: Array) -> dict[str, Array]:
        return {key: lengths[indices] for key, lengths in self._lengths.items()}

    def read_seq(self, index: int) -> Mapping[str, Any]:
        raise AssertionError("planning reads lengths alone")


def padding_by_ordering(
    dataset: Dataset, lengths: Mapping[str, Array], tags: Sequence[str], batching: Mapping[str, Any], chunking: Any
) -> list[Padding]:
    """Return the padding of one epoch under each ordering. `chunking` applies unless the dataset has its own."""
    keys_with_time = [key for key in lengths if dataset.tensor(key).dynamic_dims]
    if not keys_with_time or not tags:
        return []
    given = dataset.options
    configured = given.seq_ordering if isinstance(given.seq_ordering, str) else given.seq_ordering(epoch=1)
    size = 1000 if len(tags) >= 4000 else 100
    binned = [f"{method}:.{size}" for method in ("laplace", "sort_bin_shuffle", "sort_bin_shuffle_x2")]
    orderings = dict.fromkeys(["default", "reverse", "random", "sorted", "sorted_reverse", *binned, configured])
    kept = ("min_chunk_size", "chunking_variance", "context_window", "fixed_random_seed", "random_seed_offset")
    options = {name: getattr(given, name) for name in kept} | {"chunking": given.chunking or chunking}
    results = []
    with count_progress(f'orderings of dataset "{dataset.name}"', len(orderings)) as advance:
        for ordering in orderings:
            stand_in = _LengthsOnlyDataset(dataset, lengths, tags, seq_ordering=ordering, **options)
            # Each ordering would warn of the same sequences.
            with nullcontext() if ordering == configured else collect_warnings():
                stand_in.init_seq_order(1)
                planned = list(iter(stand_in.generate_batches(recurrent_net=True, **batching)))
            shares = frames_and_padding(planned, keys_with_time)[1]
            results.append(Padding(ordering, ordering == configured, len(planned), shares))
            advance(1)
    return results


def frames_and_padding(batches: Sequence[Batch], keys: Sequence[str]) -> tuple[dict[str, int], dict[str, float]]:
    """Return, by key, the frames in some planned batches, and the fraction of the padded batches that is padding."""
    frames, padding = {}, {}
    for key in keys:
        frames[key] = sum(int(batch.segments.length[batch.segments.keys.index(key)].sum()) for batch in batches)
        padded = sum(int(batch.lengths(key).max()) * batch.num_slices for batch in batches)
        padding[key] = (padded - frames[key]) / max(padded, 1)
    return frames, padding
