"""The keys `frozen_layers` and `lora`: their patterns of layer names, and the names of LoRA's variables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from tfengine.errors import OptionError
from tfengine.options import check_range

Patterns = str | Sequence[str]
"""Shell patterns for the names of layers. One that starts with "!" takes layers out again."""


def as_list(patterns: Patterns | None) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else patterns or ()


def matches(pattern: str, path: str) -> bool:
    """Return whether a pattern, apart from its "!", names the layer `path` or a loop or sub-network around it.

    A pattern with a "/" is compared with paths from the top, and any other with single names, at any depth.
    """
    pattern, names = pattern.removeprefix("!"), path.split("/")
    if "/" not in pattern:
        return any(fnmatchcase(name, pattern) for name in names)
    return any(fnmatchcase("/".join(names[: depth + 1]), pattern.strip("/")) for depth in range(len(names)))


def selects(patterns: Patterns | None, path: str) -> bool:
    """Return whether the patterns select a layer. The last that matches decides. A first "!" means all but that."""
    listed = as_list(patterns)
    is_selected = bool(listed) and listed[0].startswith("!")
    for pattern in listed:
        if matches(pattern, path):
            is_selected = not pattern.startswith("!")
    return is_selected


@dataclass(frozen=True, kw_only=True)
class Lora:
    """The options of the key `lora`."""

    rank: int = 8
    alpha: float | None = None
    layers: Patterns | None = None
    also_train: Patterns = ()

    def __post_init__(self) -> None:
        check_range(self, "rank", least=1)
        check_range(self, "alpha", least=0)
        if self.alpha == 0:
            raise OptionError("alpha", "0 would switch the adapters off. Use a number such as the rank.")

    @property
    def scale(self) -> float:
        """The factor on the product of the two low-rank matrices."""
        return (self.alpha or self.rank) / self.rank


class AdapterNames(NamedTuple):
    """The variables of the adapter of a weight [M, N], which stands for `weight + scale * left @ right`."""

    left: str
    """[M, rank]"""
    right: str
    """[rank, N]"""
    scale: str
    """A scalar that is not trained. With it, a checkpoint can be merged without its config."""

    @classmethod
    def of(cls, weight: str) -> "AdapterNames":
        return cls(f"{weight}/lora_left", f"{weight}/lora_right", f"{weight}/lora_scale")


def adapted_weights(variables: Iterable[str]) -> list[str]:
    """Return the names of the weights whose adapters are among `variables`."""
    ending = AdapterNames.of("").left
    return [name.removesuffix(ending) for name in variables if name.endswith(ending)]
