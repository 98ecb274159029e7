"""The orders in which `CombinedDataset` mixes its parts. Trained models depend on every random number used here."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.ragged import Array


class ConcatenatedEpochs(Dataset):
    """Presents the `chosen` sequences of the parts' epochs as one corpus, so that the common options can order them.

    It is only ordered, never read. `part_of` and `seq_idx_of` give each sequence's part, and its `seq_idx` there.
    """

    def __init__(
        self, owner: Dataset, parts: Sequence[Dataset], chosen: Sequence[Array], *, shuffle_parts: bool
    ) -> None:
        self.options, self.placement, self.name = owner.options, owner.placement, owner.name
        self._parts, self._chosen, self._shuffle_parts = parts, chosen, shuffle_parts
        self.part_of = np.repeat(np.arange(len(parts)), [len(seq_idx) for seq_idx in chosen])
        self.seq_idx_of = np.concatenate(chosen)

    def describe(self) -> NoReturn:
        raise NotImplementedError("ConcatenatedEpochs is only ordered, never read")

    def read_seq(self, index: int) -> NoReturn:
        self.describe()

    def get_total_num_seqs(self) -> int:
        return len(self.part_of)

    def corpus_tags(self, indices: Array) -> list[str]:
        tags = [tag for part, seq_idx in zip(self._parts, self._chosen, strict=True) for tag in part.get_tags(seq_idx)]
        return [tags[index] for index in indices.tolist()]

    def corpus_lengths(self, indices: Array) -> dict[str, Array]:
        lengths = [
            part.get_lengths(seq_idx) for part, seq_idx in zip(self._parts, self._chosen, strict=True) if len(seq_idx)
        ]
        return {"data": np.concatenate([own.get("data", next(iter(own.values()))) for own in lengths])[indices]}

    def _custom_order(self, epoch: int) -> Array | None:
        if not self._shuffle_parts:
            return None
        part_numbers = self.part_of.tolist()
        random.Random(self._seed_of(epoch)).shuffle(part_numbers)
        # The sequences of each part keep their order.
        order = np.empty(len(part_numbers), np.int64)
        order[np.argsort(part_numbers, kind="stable")] = np.arange(len(part_numbers))
        return order


Chooser = Callable[[list[int], list[int]], int]
"""Chooses a part, given the numbers of the parts that have sequences left, and how many each part has supplied."""


def choose_parts(parts: Sequence[Dataset], choose: Chooser) -> Iterator[int]:
    """Yield the number of the part for each sequence, until all parts are exhausted."""
    used = [0] * len(parts)
    while left := [number for number, part in enumerate(parts) if part.is_less_than_num_seqs(used[number])]:
        number = choose(left, used)
        used[number] += 1
        yield number


def least_advanced_chooser(parts: Sequence[Dataset], noise: float | str | None, rng: np.random.RandomState) -> Chooser:
    """Choose the part that is furthest behind. With Gumbel `noise`, sample one, favouring those with more left."""

    def choose(left: list[int], used: list[int]) -> int:
        done = [parts[number].get_complete_frac(used[number]) for number in left]
        if not noise:
            return left[done.index(min(done))]
        totals = [
            _estimate_num_seqs(parts[number], used[number], share) for number, share in zip(left, done, strict=True)
        ]
        remaining = np.maximum(np.array(totals, float) - [used[number] for number in left], 1)
        scale = 1 - max(done) if isinstance(noise, str) else noise
        return left[int(np.argmax(np.log(remaining) + scale * rng.gumbel(size=len(left))))]

    return choose


def _estimate_num_seqs(part: Dataset, used: int, complete_frac: float) -> float:
    if part.knows_num_seqs:
        return part.num_seqs
    return used / complete_frac if used and complete_frac else part.estimated_num_seqs or 1


def random_chooser(parts: Sequence[Dataset], rng: np.random.RandomState) -> Chooser:
    """Sample a part, with a probability in proportion to the estimated number of sequences that it has left."""
    estimates = np.array([part.estimated_num_seqs or 0 for part in parts])

    def choose(left: list[int], used: list[int]) -> int:
        while (expected := estimates - used).sum() > 0:
            number = int(rng.choice(len(parts), p=expected / expected.sum()))
            if number in left:
                return number
            estimates[number] = used[number]
        number = int(rng.choice(left))
        estimates[number] += 1
        return number

    return choose
