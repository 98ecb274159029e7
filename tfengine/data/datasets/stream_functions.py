"""Ready-made functions for the options ``map_seq`` and ``map_seq_stream`` of ``PostprocessingDataset``."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from tfengine.errors import OptionError
from tfengine.tensor import TensorDict

__all__ = ["LaplaceOrdering", "Sequential"]


@dataclass(frozen=True)
class LaplaceOrdering:
    """A ``map_seq_stream`` that sorts bins of sequences by length, ascending and descending in turn.

    Neighbouring sequences then have similar lengths, so batches need little padding.

    :param num_seqs_per_bin: The number of consecutive sequences that are sorted together.
    :param length_key: The key whose length is sorted by.
    :raises OptionError: If ``num_seqs_per_bin`` is below 1.
    """

    num_seqs_per_bin: int
    length_key: str = "data"
    preserves_num_seqs: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.num_seqs_per_bin < 1:
            raise OptionError("num_seqs_per_bin", f"must be at least 1, found {self.num_seqs_per_bin}.")

    def __call__(self, seqs: Iterable[TensorDict], **_: Any) -> Iterator[TensorDict]:
        """Yield the sequences of ``seqs`` in the new order."""
        seqs = iter(seqs)
        for descending in itertools.cycle((False, True)):
            taken = list(itertools.islice(seqs, self.num_seqs_per_bin))
            if not taken:
                return
            progress = [seq.get("complete_frac") for seq in taken]
            taken.sort(key=lambda seq: len(seq[self.length_key].raw_tensor), reverse=descending)
            for seq, done in zip(taken, progress, strict=True):
                if done is not None:  # progress belongs to the position, not to the sequence
                    seq["complete_frac"] = done
                yield seq


class Sequential:
    """Chains several functions into one, for ``map_seq`` or ``map_seq_stream``.

    Each function gets the result of the one before, and the same keyword arguments. The chain has
    ``preserves_num_seqs`` if all of its functions do.

    :param functions: Functions that all map one sequence, or that all map a stream.
    """

    def __init__(self, *functions: Callable[..., Any]) -> None:
        self._functions = functions
        self.preserves_num_seqs = all(getattr(function, "preserves_num_seqs", False) for function in functions)

    def __call__(self, value: Any, **keywords: Any) -> Any:
        for function in self._functions:
            value = function(value, **keywords)
        return value
