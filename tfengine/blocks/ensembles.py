"""Join several trained encoder-decoder networks into one search."""

from collections.abc import Collection, Mapping
from typing import Any

from tfengine.blocks.basic import Layers
from tfengine.errors import UserError

_LOOP, _SHARED = "output_beam", ("output", "end")
_REFERENCE_OPTIONS = ("from", "weights", "base", "key_shift", "size_base", "reuse_params")


def ensemble(members: Mapping[str, Layers]) -> tuple[Layers, dict[str, dict[str, str]]]:
    """Return a `network` whose search follows the mean of several models' probabilities, and its `preload_from_files`.

    `members` maps each checkpoint to its network of blocks, whose decoder has the default name. All need the same
    vocabularies. The first gives the options of the search.
    """
    if not members:
        raise UserError("an ensemble needs at least one member. Give a dict from checkpoints to their networks.")
    network: Layers = {}
    unit: Layers = {}
    preloads = {}
    for number, (checkpoint, layers) in enumerate(members.items(), 1):
        if not {"prob", *_SHARED} <= layers.get(_LOOP, {}).get("unit", {}).keys():
            raise UserError(f'{checkpoint}: its network has no decoder from tfengine.blocks with the name "output".')
        member = f"member{number}"
        outer = {name: options for name, options in layers.items() if name not in (_LOOP, "output")}
        inner = {name: options for name, options in layers[_LOOP]["unit"].items() if name not in _SHARED}
        network |= _renamed(outer, member, f"/{member}", outer=())
        unit |= _renamed(inner, member, f"/{member}/{_LOOP}/rec", outer=outer)
        preloads[member] = {"filename": checkpoint, "prefix": f"{member}/"}
    first = next(iter(members.values()))
    unit["prob"] = {"class": "combine", "kind": "average", "from": [f"{member}_prob" for member in preloads]}
    unit |= {name: first[_LOOP]["unit"][name] for name in _SHARED}
    loop = {**first[_LOOP], "unit": unit}
    if isinstance(limit := loop["max_seq_len"], str):
        loop["max_seq_len"] = limit.replace("base:", "base:member1_")
    return network | {_LOOP: loop, "output": first["output"]}, preloads


def _renamed(layers: Layers, member: str, scope: str, *, outer: Collection[str]) -> Layers:
    """Return the layers with `member` before their names. Their variables keep their names, below `scope`."""

    def reference(value: Any) -> Any:
        if isinstance(value, list):
            return [reference(item) for item in value]
        if isinstance(value, dict):
            return {key: reference(item) for key, item in value.items()}
        if not isinstance(value, str):
            return value
        kind, colon, name = value.rpartition(":")
        is_own = name in outer if kind == "base" else kind in ("", "prev") and name in layers
        return f"{kind}{colon}{member}_{name}" if is_own else value

    def rename(name: str, options: dict[str, Any]) -> dict[str, Any]:
        inner_scope = "/rec" if "unit" in options else ""  # of a recurrent layer; "name_scope" would drop it
        references = {option: reference(options[option]) for option in _REFERENCE_OPTIONS if option in options}
        return {**options, **references, "name_scope": f"{scope}/{name}{inner_scope}"}

    return {f"{member}_{name}": rename(name, options) for name, options in layers.items()}
