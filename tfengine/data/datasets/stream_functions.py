"""Ready-made functions for `PostprocessingDataset`."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from tfengine.errors import OptionError
from tfengine.tensor import TensorDict


@dataclass(frozen=True)
class LaplaceOrdering:
    """A `map_seq_stream` that sorts bins of sequences by length, up and down in turn."""

    num_seqs_per_bin: int
    length_key: str = "data"
    preserves_num_seqs: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.num_seqs_per_bin < 1:
            raise OptionError("num_seqs_per_bin", f"must be at least 1, found {self.num_seqs_per_bin}.")

    def __call__(self, seqs: Iterable[TensorDict], **_: Any) -> Iterator[TensorDict]:
        seqs = iter(seqs)
        for falling in itertools.cycle((False, True)):
            if not (taken := list(itertools.islice(seqs, self.num_seqs_per_bin))):
                return
            progress = [seq.get("complete_frac") for seq in taken]
            taken.sort(key=lambda seq: len(seq[self.length_key].raw_tensor), reverse=falling)
            for seq, done in zip(taken, progress, strict=True):
                if done is not None:  # progress belongs to the place, not to the sequence
                    seq["complete_frac"] = done
                yield seq


class Sequential:
    """Functions of one kind, applied one after another."""

    def __init__(self, *functions: Callable[..., Any]) -> None:
        self._functions = functions
        self.preserves_num_seqs = all(getattr(function, "preserves_num_seqs", False) for function in functions)

    def __call__(self, value: Any, **keywords: Any) -> Any:
        for function in self._functions:
            value = function(value, **keywords)
        return value
