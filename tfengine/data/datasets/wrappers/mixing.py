"""The orders in which `CombinedDataset` draws from its parts. Trained models depend on every random draw."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.ragged import Array


class ConcatenatedEpochs(Dataset):
    """Chosen sequences from the epochs of some parts, as one corpus, so that the common options can order them."""

    def __init__(
        self, owner: Dataset, parts: Sequence[Dataset], chosen: Sequence[Array], *, shuffle_parts: bool
    ) -> None:
        self.options, self.placement, self.name = owner.options, owner.placement, owner.name
        self._parts, self._chosen, self._shuffle_parts = parts, chosen, shuffle_parts
        self.part_of = np.repeat(np.arange(len(parts)), [len(seq_idx) for seq_idx in chosen])
        self.seq_idx_of = np.concatenate(chosen)

    def describe(self) -> NoReturn:
        raise NotImplementedError("a joined is only ordered")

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
        turns = self.part_of.tolist()
        random.Random(self._seed_of(epoch)).shuffle(turns)
        # A part's first turn gets its first sequence, and so on.
        order = np.empty(len(turns), np.int64)
        order[np.argsort(turns, kind="stable")] = np.arange(len(turns))
        return order


Chooser = Callable[[list[int], list[int]], int]
"""Picks one of the parts that have sequences left, given their numbers and how many each part has given."""


def take_turns(parts: Sequence[Dataset], choose: Chooser) -> Iterator[int]:
    used = [0] * len(parts)
    while left := [number for number, part in enumerate(parts) if part.is_less_than_num_seqs(used[number])]:
        number = choose(left, used)
        used[number] += 1
        yield number


def least_advanced(parts: Sequence[Dataset], noise: float | str | None, draws: np.random.RandomState) -> Chooser:
    """The part that is furthest behind or, with Gumbel noise, one that is likelier the more it has left."""

    def choose(left: list[int], used: list[int]) -> int:
        done = [parts[number].get_complete_frac(used[number]) for number in left]
        if not noise:
            return left[done.index(min(done))]
        totals = [_total(parts[number], used[number], share) for number, share in zip(left, done, strict=True)]
        remaining = np.maximum(np.array(totals, float) - [used[number] for number in left], 1)
        scale = 1 - max(done) if isinstance(noise, str) else noise
        return left[int(np.argmax(np.log(remaining) + scale * draws.gumbel(size=len(left))))]

    return choose


def _total(part: Dataset, used: int, share_done: float) -> float:
    if part.knows_num_seqs:
        return part.num_seqs
    return used / share_done if used and share_done else part.estimated_num_seqs or 1


def by_estimates(parts: Sequence[Dataset], draws: np.random.RandomState) -> Chooser:
    """A random part, with a chance in proportion to what it is thought to have left."""
    estimates = np.array([part.estimated_num_seqs or 0 for part in parts])

    def choose(left: list[int], used: list[int]) -> int:
        while (expected := estimates - used).sum() > 0:
            number = int(draws.choice(len(parts), p=expected / expected.sum()))
            if number in left:
                return number
            estimates[number] = used[number]
        number = int(draws.choice(left))
        estimates[number] += 1
        return number

    return choose
