"""Toy tasks that sample new sequences in each epoch."""

import re
from typing import Any

import numpy as np

from tfengine.data.datasets.generated.base import GeneratedDataset
from tfengine.data.ragged import Array, Seq
from tfengine.errors import DataError


def _labels(text: str, alphabet: str) -> Array:
    """Return each letter's index in `alphabet`: [len(text)]."""
    return np.array([alphabet.index(letter) for letter in text], np.int32)


def _one_hot(text: str, alphabet: str) -> Array:
    """Return the letters as one-hot features [len(text), len(alphabet)]."""
    return np.eye(len(alphabet), dtype=np.float32)[_labels(text, alphabet)]


class Task12AXDataset(GeneratedDataset):
    """The 1-2-AX task of working memory: class 1 marks an X that completes 1, A, X, and a Y that completes 2, B, Y."""

    alphabet = "123ABCXYZ"

    def __init__(self, num_seqs: int, **options: Any) -> None:
        super().__init__(num_seqs, **options)
        self.sizes = {"data": (len(self.alphabet), 2), "classes": (2, 1)}

    def read_seq(self, index: int) -> Seq:
        text = self._sample_text(self._seq_generator(index))
        digit = cue = ""
        classes = np.zeros(len(text), np.int32)
        for position, letter in enumerate(text):
            classes[position] = digit + cue + letter in ("1AX", "2BY")
            if letter in "12":
                digit = letter
            elif letter in "AB":
                cue = letter
            elif letter in "XY":
                cue = ""
        return {"data": _one_hot(text, self.alphabet), "classes": classes}

    def _sample_text(self, random: np.random.RandomState) -> str:
        length = random.randint(10, 100)
        text = ("", "1", "2")[random.randint(3)]
        while len(text) < length:
            for chance, choices in ((0.5, ("1", "2")), (0.9, ("AX", "BY"))):
                if random.uniform() < chance:
                    text += choices[random.randint(2)]
            while random.uniform() < 0.5:
                text += self.alphabet[random.randint(len(self.alphabet))]
        return text[:length]


class TaskEpisodicCopyDataset(GeneratedDataset):
    """A memory task: the input has some digits and a pause, and the target repeats the digits after the first dot."""

    alphabet = " .01234567"

    def __init__(self, num_seqs: int, **options: Any) -> None:
        super().__init__(num_seqs, **options)
        self.sizes = {"data": (len(self.alphabet), 2), "classes": (len(self.alphabet), 1)}

    def read_seq(self, index: int) -> Seq:
        random = self._seq_generator(index)
        digits = "".join(map(str, random.randint(8, size=random.randint(1, 10))))
        prompt = digits + " " * random.randint(1, 100) + "."
        return {
            "data": _one_hot(prompt + "." * (len(digits) + 1), self.alphabet),
            "classes": _labels(" " * len(prompt) + digits + ".", self.alphabet),
        }


class TaskXmlModelingDataset(GeneratedDataset):
    """A memory task on nested XML tags: the target is the next letter if the text so far decides it, else a space."""

    alphabet = " <>/abcdefgh"

    def __init__(self, limit_stack_depth: int = 4, *, num_seqs: int, **options: Any) -> None:
        super().__init__(num_seqs, **options)
        self._max_depth = self._check_at_least(1, "limit_stack_depth", limit_stack_depth)
        self.sizes = {"data": (len(self.alphabet), 2), "classes": (len(self.alphabet), 1)}

    def read_seq(self, index: int) -> Seq:
        random = self._seq_generator(index)
        text = " " + self._sample_element(random, 1)
        while random.uniform() < 0.2:
            text += self._sample_element(random, 1)
        # What cannot be foreseen is whether a tag closes and, if it does not, its name and where that ends.
        foreseen = re.sub(r"(?<=<)(/|\w+>)", lambda match: " " * len(match[0]), text)
        return {"data": _one_hot(text, self.alphabet), "classes": _labels(foreseen[1:] + "<", self.alphabet)}

    def _sample_element(self, random: np.random.RandomState, depth: int) -> str:
        name, children = "".join(random.choice(list("abcdefgh"), random.randint(1, 10))), ""
        while depth < self._max_depth and random.uniform() < 0.4:
            children += self._sample_element(random, depth + 1)
        return f"<{name}>{children}</{name}>"


class CopyTaskDataset(GeneratedDataset):
    """A copy task: random symbols are their own target. Each limit on the length grows by its factor in every epoch."""

    def __init__(
        self,
        nsymbols: int,
        minlen: float = 0,
        maxlen: float = 0,
        minlen_epoch_factor: float = 0,
        maxlen_epoch_factor: float = 0,
        *,
        num_seqs: int,
        **options: Any,
    ) -> None:
        super().__init__(num_seqs, **options)
        self.sizes = dict.fromkeys(("data", "classes"), (self._check_at_least(1, "nsymbols", nsymbols), 1))
        self._limits = [
            (
                self._check_at_least(0, name, start, float),
                self._check_at_least(-(2**31), f"{name}_epoch_factor", factor, float),
            )
            for name, start, factor in (
                ("minlen", minlen, minlen_epoch_factor),
                ("maxlen", maxlen, maxlen_epoch_factor),
            )
        ]

    def read_seq(self, index: int) -> Seq:
        epoch, random = self.epoch or 1, self._seq_generator(index)
        min_length, max_length = (int(start + factor * epoch) for start, factor in self._limits)
        if not 0 < min_length <= max_length:
            raise DataError(
                f'dataset "{self.name}": lengths run from {min_length} to {max_length} in epoch {epoch}. '
                'Set "minlen" to at least 1, and "maxlen" no lower.'
            )
        symbols = random.randint(self.sizes["data"][0], size=random.randint(min_length, max_length + 1)).astype(
            np.int32
        )
        return {"data": symbols, "classes": symbols}


class TaskNumberBaseConvertDataset(GeneratedDataset):
    """A conversion task: the input is a random number in `input_base`, and the target is the same in `output_base`."""

    def __init__(
        self,
        input_base: int = 8,
        output_base: int = 2,
        min_input_seq_len: int = 1,
        max_input_seq_len: int = 8,
        *,
        num_seqs: int,
        **options: Any,
    ) -> None:
        super().__init__(num_seqs, **options)
        bases = {
            "data": self._check_at_least(2, "input_base", input_base),
            "classes": self._check_at_least(2, "output_base", output_base),
        }
        self.sizes = {key: (base, 1) for key, base in bases.items()}
        self.labels = {key: [np.base_repr(digit, 36).lower() for digit in range(base)] for key, base in bases.items()}
        self._min_length = self._check_at_least(1, "min_input_seq_len", min_input_seq_len)
        self._max_length = self._check_at_least(self._min_length, "max_input_seq_len", max_input_seq_len)

    def read_seq(self, index: int) -> Seq:
        random, (source, _), (target, _) = self._seq_generator(index), self.sizes["data"], self.sizes["classes"]
        digits = random.randint(source, size=random.randint(self._min_length, self._max_length + 1))
        number = 0
        for digit in digits.tolist():
            number = number * source + digit
        places = 1
        while target**places <= number:
            places += 1
        converted = [number // target**place % target for place in reversed(range(places))]
        return {"data": digits.astype(np.int32), "classes": np.array(converted, np.int32)}
