"""Write docs/reference/layers.rst from the classes of the layers, losses and units: python tools/layer_reference.py"""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from layer_examples import EXTERN_DATA, SOURCES, example_of, network_with, path_of

from tfengine.config.keys.settings import NetworkSettings
from tfengine.layers import FAMILIES, builtin_registry
from tfengine.layers.recurrent.units import UNITS
from tfengine.network.plan.parse.loop_forms import AccumulatedOptions, LastOutputOptions, UnstackOptions
from tfengine.network.plan.parse.syntax import CondOptions, SubnetworkOptions
from tfengine.network.plan.planning import plan_network
from tfengine.network.protocol.loss import Loss
from tfengine.options import describe_type, option_types
from tfengine.tensor import Dim, TensorDict

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "layers.rst"
COMPOSED = {"subnetwork": SubnetworkOptions, "cond": CondOptions}
AT_LOOP_BORDERS = {
    "rec_unstack": UnstackOptions,
    "rec_last_output": LastOutputOptions,
    "get_rec_accumulated": AccumulatedOptions,
}
_INTERNAL = {
    ("split", "part"),
    ("top_k", "part"),
    ("loss", "part"),
    ("fast_bw", "part"),
    ("fast_bw", "sprint_opts"),
    ("forced_align", "part"),
    ("concat", "axes"),
    ("choice", "part"),
    ("choice", "after"),
    ("unmask", "count"),
    ("unmask", "before_first"),
}
_INTRODUCTION = """\
.. Written by `python tools/layer_reference.py`. Change the docstrings or tools/layer_examples.py instead.

Layer reference
===============

This page lists each layer and loss class with its own options. All layers also take the
`common options <layer-options.rst>`_. A comment below each example shows its output. The examples use this data and
these layers as their inputs:
"""


def page() -> str:
    registry = builtin_registry()
    layers = f"extern_data = {_fitted(EXTERN_DATA, '')}\nnetwork = {_fitted(SOURCES, '')}\n"
    parts = [_INTRODUCTION, _code(layers)]
    for module, title in FAMILIES.items():
        parts.append(_heading(title, "-"))
        for classes, is_loss in ((registry.layers, False), (registry.losses, True)):
            own = {name: cls for name, cls in classes.items() if cls.__module__ == f"tfengine.layers.{module}"}
            parts += _entries(own, is_loss=is_loss)
    parts += [_heading("Layers of layers", "-"), *_entries(COMPOSED, is_loss=False)]
    parts += [_heading("Into and out of a loop", "-"), *_entries(AT_LOOP_BORDERS, is_loss=False)]
    parts += [_heading("Units of rec and rnn_cell", "-"), *_entries(UNITS, is_loss=None)]
    return "\n".join(parts)


def _entries(classes: Mapping[str, Any], *, is_loss: bool | None) -> Iterator[str]:
    for cls in dict.fromkeys(classes.values()):
        names = [name for name in classes if classes[name] is cls]
        yield _heading(", ".join(names), "~")
        yield re.sub(r"`([^`]+)`", r"``\1``", inspect.cleandoc(cls.__doc__)) + "\n"
        shared = option_types(Loss) if is_loss else {}
        fields = [f for f in dataclasses.fields(cls) if f.name not in shared and (names[0], f.name) not in _INTERNAL]
        if fields:
            yield "".join(_option(field, option_types(cls)[field.name]) for field in fields)
        if is_loss is not None:
            yield _example(example_of(names[0], is_loss=is_loss))


def _option(field: dataclasses.Field[Any], annotation: Any) -> str:
    default = "" if field.default is dataclasses.MISSING else f" = ``{_literal(field.default)}``"
    line = f"- ``{field.name}``{default}: {describe_type(annotation)}".replace("'", '"')
    return textwrap.fill(line, 120, subsequent_indent="  ") + "\n"


def _example(layer: dict[str, Any]) -> str:
    plan = plan_network(NetworkSettings(network=network_with(layer)), TensorDict(EXTERN_DATA), builtin_registry())
    output = plan.nodes[path_of(layer)].output
    return _code(f"{_fitted(layer, '')}\n# {output.describe()}\n")


def _literal(value: Any) -> str:
    if isinstance(value, Dim):
        return f'Dim({value.size}, name="{value.name}")'
    if isinstance(value, dict) and any(isinstance(item, Dim) for item in value.values()):
        return "{" + ", ".join(f'"{key}": {_literal(item)}' for key, item in value.items()) + "}"
    return repr(value).replace("'", '"')


def _fitted(value: Any, indent: str) -> str:
    """On one line if that fits."""
    if not isinstance(value, Mapping) or len(indent + _literal(value)) <= 104:
        return _literal(value)
    entries = "".join(f'{indent}    "{key}": {_fitted(item, indent + "    ")},\n' for key, item in value.items())
    return f"{{\n{entries}{indent}}}"


def _code(text: str) -> str:
    return f".. code:: python\n\n{textwrap.indent(text, '    ')}"


def _heading(title: str, line: str) -> str:
    return f"{title}\n{line * len(title)}\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
