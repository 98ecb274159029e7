"""Parse and apply `seq_ordering`. Trained models depend on these orders, so the random numbers must not change."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tfengine.data.ragged import Array
from tfengine.errors import OptionError, suggest

_SEED = r"(:(?P<period>\d+))?"
_BINS = rf"(:(?P<by_size>\.)?(?P<count>0*[1-9]\d*){_SEED})?"
# For each method: the pattern of its arguments, and an example.
_ARGUMENTS = {
    "default": ("", ""),
    "default_every_n": (r":(?P<count>0*[1-9]\d*)", ":4"),
    "reverse": ("", ""),
    "sorted": ("", ""),
    "sorted_reverse": ("", ""),
    "random": (_SEED, ":2"),
    "random_sample": (_SEED, ":2"),
    "laplace": (_BINS, ":.1000"),
    "sort_bin_shuffle": (_BINS, ":.1000"),
    "sort_bin_shuffle_x2": (_BINS, ":.1000"),
}


@dataclass(frozen=True)
class Ordering:
    """A parsed value of `seq_ordering`, such as "laplace:.1000"."""

    method: str
    count: int
    """The number of bins or, if `by_size`, the sequences in each."""
    by_size: bool
    epochs_per_seed: int

    def arrange(self, num_seqs: int, seed: int, get_lengths: Callable[[], Array]) -> Array:
        """Return the corpus indices [num_seqs] in order. Only methods that sort call the slow `get_lengths`."""
        random = np.random.RandomState(seed % 2**32)
        match self.method:
            case "default":
                return np.arange(num_seqs)
            case "reverse":
                return np.arange(num_seqs)[::-1]
            case "default_every_n":
                even = num_seqs - num_seqs % self.count
                return np.append(np.arange(even).reshape(self.count, -1).T.ravel(), np.arange(even, num_seqs))
            case "random":
                return random.permutation(num_seqs)
            case "random_sample":
                return random.randint(num_seqs, size=num_seqs)
            case "sorted":
                return _argsort(get_lengths())
            case "sorted_reverse":
                return _argsort(get_lengths(), descending=True)
            case "laplace":
                return self._laplace(random.permutation(num_seqs), get_lengths())
            case _:
                return self._shuffled_bins(random.permutation(num_seqs), get_lengths(), random)

    def _bins(self, order: Array) -> list[Array]:
        count = max(len(order) // self.count, 2) if self.by_size else self.count
        return np.split(order, np.arange(1, count) * len(order) // count)

    def _laplace(self, order: Array, lengths: Array) -> Array:
        """Cut `order` into bins, and sort them by ascending and descending length in turn."""
        bins = enumerate(self._bins(order))
        return np.concatenate([part[_argsort(lengths[part], descending=number % 2 == 1)] for number, part in bins])

    def _shuffled_bins(self, order: Array, lengths: Array, random: np.random.RandomState) -> Array:
        """Sort `order` by length, cut it into bins, and shuffle the bins."""
        bins = self._bins(order[_argsort(lengths[order])])
        bins = [bins[number] for number in random.permutation(len(bins))]
        if self.method == "sort_bin_shuffle_x2":
            for part in bins:
                random.shuffle(part)
        return np.concatenate(bins)


def _argsort(lengths: Array, *, descending: bool = False) -> Array:
    """Return the indices that sort `lengths`. Equal lengths keep their order, in either direction."""
    if lengths.dtype.kind in "iu":
        # NumPy sorts 16-bit numbers in linear time.
        small = lengths.size and lengths.min() >= 0 and lengths.max() < 2**15
        lengths = lengths.astype(np.int16 if small else np.int64)
    return np.argsort(-lengths if descending else lengths, kind="stable")


def parse_ordering(text: object) -> Ordering:
    """Parse a value of `seq_ordering`, or raise an `OptionError`."""
    if not isinstance(text, str):
        raise OptionError("seq_ordering", f'the function returned {text!r}. It must return a string such as "random".')
    method = text.partition(":")[0]
    if method not in _ARGUMENTS:
        raise OptionError("seq_ordering", f'"{text}" is unknown. {suggest(method, _ARGUMENTS)}')
    pattern, example = _ARGUMENTS[method]
    match = re.fullmatch(method + pattern, text)
    if not match:
        raise OptionError("seq_ordering", f'"{text}" has wrong arguments. Write it like "{method}{example}".')
    found = match.groupdict()
    period = max(int(found.get("period") or 1), 1)
    return Ordering(method, int(found.get("count") or 2), bool(found.get("by_size")), period)


def random_for_tag(seed: int, epoch: int, tag: str) -> np.random.Generator:
    """Return a generator seeded by all three arguments. It avoids `hash()`, which differs between processes."""
    digest = hashlib.blake2b(f"{seed} {epoch} {tag}".encode(errors="surrogatepass"), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest))
