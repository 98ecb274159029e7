"""Stage one: check the layers that are needed, and put each after those that it reads."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from tfengine.errors import NetworkError, OptionError, UserError, explain, suggest
from tfengine.network.common_options import CommonOptions, InputOptions
from tfengine.network.layer import BaseLayer, Layer
from tfengine.network.loss import Loss
from tfengine.network.names import DATA_PREFIX, SUBNETWORK, Entry, Scope
from tfengine.network.registry import Registry
from tfengine.options import option_types, parse_nested, parse_options
from tfengine.tensor import Tensor

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class ParsedLayer:
    """A layer's checked options. `sources` and `target` are paths of layers, or "data:<key>"."""

    path: str
    layer: BaseLayer[Any]
    sources: tuple[str, ...]
    input_options: InputOptions
    common: CommonOptions
    batch_norm: BaseLayer[Any] | None
    loss: Loss | None
    target: str | None
    trainable: bool
    l2: float
    in_subnetwork: bool


@contextmanager
def blame(path: str, layer_class: object, inputs: Sequence[Tensor] = ()) -> Iterator[None]:
    """Say in which layer an error arose, and what its inputs are."""
    try:
        yield
    except NetworkError:
        raise
    except Exception as error:
        option = error.option if isinstance(error, OptionError) else None
        lines = [f'layer "{path}" ({layer_class}){"," if option else ":"} {explain(error)}']
        lines += [f"  input {x}" for x in inputs]
        raise NetworkError("\n".join(lines), layer=path, option=option) from error


def parse_network(scope: Scope, registry: Registry, outputs: Sequence[Entry] | None = None) -> list[ParsedLayer]:
    """With `outputs`, just what those need. Without, all that training needs."""
    done: dict[str, ParsedLayer] = {}
    roots = list(scope.roots() if outputs is None else outputs)
    entered = {scope.prefix}
    while roots:
        # Depth first with a stack of our own: a network may be deeper than Python's recursion limit.
        trail: dict[str, tuple[ParsedLayer, list[Entry]]] = {}
        entry: Entry | None = roots.pop(0)
        while entry or trail:
            if entry and entry.path in trail:
                raise _cycle_error([*trail, entry.path])
            if entry and entry.path not in done:
                with blame(entry.path, entry.options.get("class", "no class")):
                    trail[entry.path] = _parse_layer(entry, registry, with_loss=outputs is None)
                if outputs is None and entry.scope.prefix not in entered:
                    entered.add(entry.scope.prefix)
                    roots += entry.scope.roots()
            entry = _next_dependency(trail, done)
    return list(done.values())


def _next_dependency(trail: dict[str, tuple[ParsedLayer, list[Entry]]], done: dict[str, ParsedLayer]) -> Entry | None:
    if trail:
        parsed, waiting = trail[next(reversed(trail))]
        if waiting:
            return waiting.pop(0)
        done[parsed.path] = trail.pop(parsed.path)[0]
    return None


def _cycle_error(trail: list[str]) -> NetworkError:
    cycle = " -> ".join(f'"{path}"' for path in trail[trail.index(trail[-1]) :])
    message = f'layer "{trail[-1]}" depends on itself, in the cycle {cycle}. Change "from" in one of these layers.'
    return NetworkError(message, layer=trail[-1], option="from")


def _parse_layer(entry: Entry, registry: Registry, *, with_loss: bool) -> tuple[ParsedLayer, list[Entry]]:
    options = {key: value for key, value in entry.options.items() if key not in ("class", "from")}
    class_name = entry.options.get("class")
    if class_name == SUBNETWORK:  # its value is that of its "output" layer
        sources = [_find(entry.scope.child(entry), "output", SUBNETWORK)]
        class_name, options = "copy", {key: options[key] for key in option_types(CommonOptions) if key in options}
    else:
        sources = [_find(entry.scope, name, "from") for name in entry.scope.source_names(entry.options)]
    cls = _look_up("class", class_name, registry.layers, SUBNETWORK)
    # A class that declares "dropout" does its own. One that declares "n_out" or the like shares it with the builder.
    own = {key: options[key] for key in option_types(cls) if key in options}
    options = {key: value for key, value in options.items() if key not in own or key in option_types(CommonOptions)}
    input_options = _take(InputOptions, options) if issubclass(cls, Layer) else InputOptions()
    common = _take(CommonOptions, options)
    layer = parse_options(
        cls, own | options, also_known=["from", *option_types(CommonOptions), *option_types(InputOptions)]
    )
    loss = _parse_loss(common, registry) if common.loss else None
    if loss and common.batch_norm and "softmax" in (class_name, getattr(layer, "activation", None)):
        raise OptionError(
            "batch_norm", "would spoil the probabilities that the loss needs. Apply it before the softmax."
        )
    target = _find_target(entry, common, loss)
    if not with_loss and not (cls.makes_features and common.n_out is None and common.out_dim is None):
        target = None  # it would serve the loss alone
    owners = list(_with_owners(entry))
    parsed = ParsedLayer(
        path=entry.path,
        layer=layer,
        sources=tuple(map(_path, sources)),
        input_options=input_options,
        common=common,
        batch_norm=_parse_batch_norm(common, registry),
        loss=loss,
        target=_path(target) if target else None,
        trainable=all(owner.options.get("trainable", True) for owner in owners),
        l2=sum(owner.options.get("L2") or 0.0 for owner in owners),
        in_subnetwork=len(owners) > 1,
    )
    return parsed, [item for item in (*sources, target) if isinstance(item, Entry)]


def _path(found: Entry | str) -> str:
    return found.path if isinstance(found, Entry) else found


def _with_owners(entry: Entry | None) -> Iterator[Entry]:
    while entry:
        yield entry
        entry = entry.scope.owner


def _take(cls: type[T], options: dict[str, Any]) -> T:
    return parse_options(cls, {key: options.pop(key) for key in option_types(cls) if key in options})  # type: ignore[arg-type]


def _look_up(option: str, name: object, classes: Mapping[str, T], *also_known: str) -> T:
    if not isinstance(name, str) or name.lower() not in classes:
        problem = "missing." if name is None else f'"{name}" is unknown or unsupported.'
        raise OptionError(option, f"{problem} {suggest(name or '', [*classes, *also_known])}")
    return classes[name.lower()]


def _find(scope: Scope, name: str, option: str) -> Entry | str:
    try:
        return scope.find(name)
    except (NetworkError, OptionError):
        raise
    except UserError as error:
        raise OptionError(option, str(error)) from None


def _find_target(entry: Entry, common: CommonOptions, loss: Loss | None) -> Entry | str | None:
    if isinstance(common.target, tuple) and len(common.target) > 1:
        raise OptionError("target", "several targets are not supported. Give each a layer of its own.")
    name = "".join(common.target or ()) or (entry.scope.settings.target if loss and loss.needs_target else None)
    if name is None:
        return None
    is_layer = name in entry.scope.layers and entry.scope.prefix + name != entry.path
    if is_layer or ":" in name:
        return _find(entry.scope, name.removeprefix("layer:"), "target")
    return _find(entry.scope, DATA_PREFIX + name, "target")


def _parse_loss(common: CommonOptions, registry: Registry) -> Loss:
    cls, options = _look_up("loss", common.loss, registry.losses), dict(common.loss_opts or {})
    if common.loss_scale not in (None, 1.0) and options.setdefault("scale", common.loss_scale) != common.loss_scale:
        raise OptionError("loss_scale", 'contradicts "scale" in "loss_opts". Keep one of them.')
    return parse_nested("loss_opts", cls, options)


def _parse_batch_norm(common: CommonOptions, registry: Registry) -> BaseLayer[Any] | None:
    if not common.batch_norm:
        return None
    options = common.batch_norm if isinstance(common.batch_norm, Mapping) else {}
    return parse_nested("batch_norm", registry.layers["batch_norm"], options)
