"""Links between a model's stored weights and a network's variables. Each works in both directions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

Transform = Callable[..., Sequence[np.ndarray]]


@dataclass(frozen=True)
class Link:
    """Says how the `stored` arrays give the `variables`: `read(*stored)` returns those, and `write` is its inverse."""

    stored: Sequence[str]
    variables: Sequence[str]
    read: Transform = lambda *arrays: arrays
    write: Transform = lambda *arrays: arrays
    is_new: bool = False
    """The variables are initialised rather than loaded, as those of a new head. An export still writes them."""
    is_optional: bool = False
    """If the model lacks the arrays, the variables are initialised."""


def same(stored: str, variable: str) -> list[Link]:
    """Link an array that is stored as the variable has it."""
    return [Link([stored], [variable])]


def transposed(stored: str, variable: str, axes: Sequence[int] = (1, 0)) -> list[Link]:
    """Link an array whose `axes` are, in this order, those of the variable."""
    back = np.argsort(axes)
    return [Link([stored], [variable], lambda x: [x.transpose(axes)], lambda x: [x.transpose(back)])]


def split(stored: str, variables: Sequence[str]) -> list[Link]:
    """Link an array that holds several variables of one size side by side, along its last axis."""
    return [Link([stored], variables, lambda x: np.split(x, len(variables), -1), lambda *xs: [np.concatenate(xs, -1)])]


def embedding(module: str, layer: str) -> list[Link]:
    """Link a table, [rows, width], to the parameter "W" of a layer."""
    return same(f"{module}.weight", f"{layer}/W")


def linear(module: str, layer: str, *, bias: bool = True) -> list[Link]:
    """Link a linear module, whose weight is stored as [out, in], to a "linear" or "softmax" layer."""
    return transposed(f"{module}.weight", f"{layer}/W") + (same(f"{module}.bias", f"{layer}/b") if bias else [])


def conv(module: str, layer: str, *, bias: bool = True) -> list[Link]:
    """Link a convolution over one axis, whose weight is stored as [out, in, size], to a "conv" layer."""
    links = transposed(f"{module}.weight", f"{layer}/W", (2, 1, 0))
    return links + (same(f"{module}.bias", f"{layer}/bias") if bias else [])


def norm(module: str, layer: str, *, bias: bool = True) -> list[Link]:
    """Link a norm module to a "layer_norm" layer or, without `bias`, to an "rms_norm" layer."""
    return same(f"{module}.weight", f"{layer}/scale") + (same(f"{module}.bias", f"{layer}/bias") if bias else [])


def for_block(
    link: Callable[..., list[Link]], module: str, block: str, layers: Mapping[str, str], *, bias: bool = True
) -> list[Link]:
    """Call `link` for parts of a block. `layers` has the ends of the layers' names, by those of the modules' names."""
    return [one for part, layer in layers.items() for one in link(f"{module}.{part}", f"{block}_{layer}", bias=bias)]


def new(links: Sequence[Link]) -> list[Link]:
    """Return the links for variables that are initialised rather than loaded."""
    return [replace(link, is_new=True) for link in links]


def optional(links: Sequence[Link]) -> list[Link]:
    """Return the links for variables that are initialised if the model lacks them."""
    return [replace(link, is_optional=True) for link in links]
