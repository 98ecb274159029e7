"""The paths of the nodes in the flattened graph. Only this module knows how they are spelled.

A layer's path is its name after those of its owners, such as "decoder/state".
"""

import re

DATA_PREFIX = "data:"
"""Precedes a key of extern_data, and the input of a sub-network."""
HELPER = "#"
"""A helper layer's name is that of its owner, this character, and its role."""
EXTRA = re.compile(r"extra(\.[\w.-]+)?:")
"""Matches the prefix of an extra network, such as "extra.search:"."""

LAST_PREFIX = "last:"
"""Precedes the name of a layer in a loop, to mean its value in the last step."""

_LOOP_SUFFIX = ":loop"
_STACK_SUFFIX = ":all"
_PREV_PREFIX = "prev:"


def loop_path(rec_layer: str) -> str:
    """Return the path of the node that says how many steps the loop of `rec_layer` makes."""
    return rec_layer + _LOOP_SUFFIX


def step_path(loop_prefix: str, sequence: str) -> str:
    """Return the path of the node that gives one step of `sequence` inside a loop."""
    return f"{loop_prefix}step:{sequence}"


def prev_path(path: str) -> str:
    """Return the path of the node that gives the value of `path` in the previous step."""
    return _PREV_PREFIX + path


def stack_path(path: str) -> str:
    """Return the path of the node that stacks the values of `path` over all steps."""
    return path + _STACK_SUFFIX


def last_path(path: str) -> str:
    """Return the path of the node that gives the value of `path` in the last step."""
    return f"{path}{HELPER}last"


def layer_path(path: str) -> str:
    """Return the path of the layer that a loop, prev or stack node belongs to. A layer's path is unchanged."""
    return path.removeprefix(_PREV_PREFIX).removesuffix(_LOOP_SUFFIX).removesuffix(_STACK_SUFFIX)


def user_path(path: str) -> str:
    """Return a layer's path as the dict spells it: without an extra network's prefix, and a helper as its owner."""
    return "/".join(EXTRA.sub("", name).partition(HELPER)[0] for name in path.split("/"))


def name_of_target(target: str) -> str:
    """Return the name under which a target is found. It is a key of the data, or "layer:<name>"."""
    if target.startswith("layer:"):
        return target.removeprefix("layer:")
    return DATA_PREFIX + target.removeprefix(DATA_PREFIX)


def is_internal(path: str) -> bool:
    """Return whether the parser made this layer, as a helper or as the input of a sub-network or a loop."""
    return HELPER in path or f"/{DATA_PREFIX}" in path
