"""The layer and loss classes that a network may name."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tfengine.errors import OptionError, UserError, suggest
from tfengine.network.protocol.dialect import Dialect
from tfengine.network.protocol.layer import AnyLayer, BaseLayer
from tfengine.network.protocol.loss import Loss

T = TypeVar("T")
_NEEDS_RASR = 'needs the program RASR, which tfengine does not call. The closest alternative is the loss "ctc".'
_REFUSED = dict.fromkeys(["fast_bw_factored", "sprint"], _NEEDS_RASR)


@dataclass(frozen=True)
class Registry:
    """The layer and loss classes by their lower-case names, and the dialect in which users' code runs."""

    layers: dict[str, type[AnyLayer]] = field(default_factory=dict)
    losses: dict[str, type[Loss]] = field(default_factory=dict)
    dialect: Dialect = field(default_factory=Dialect)

    def layer(self, name: object, *, also_known: Iterable[str] = ()) -> type[AnyLayer]:
        """Return the layer class `name`. The error for an unknown one also suggests the names in `also_known`."""
        return _look_up("class", name, self.layers, also_known)

    def layer_is(self, name: object, capability: type) -> bool:
        """Return whether `name` is that of a layer class with this capability."""
        cls = self.layers.get(name.lower()) if isinstance(name, str) else None
        return cls is not None and issubclass(cls, capability)

    def loss(self, name: object) -> type[Loss]:
        return _look_up("loss", name, self.losses)

    def add_layer(self, cls: type[AnyLayer]) -> None:
        self.layers[_prepare_class(cls, BaseLayer, "layer_class")] = cls

    def add_loss(self, cls: type[Loss]) -> None:
        self.losses[_prepare_class(cls, Loss, "loss_class")] = cls


def _look_up(option: str, name: object, classes: Mapping[str, T], also_known: Iterable[str] = ()) -> T:
    if isinstance(name, str) and name.lower() in classes:
        return classes[name.lower()]
    if str(name) in _REFUSED:
        raise OptionError(option, f'"{name}" {_REFUSED[str(name)]}')
    problem = "missing." if name is None else f'"{name}" is unknown or unsupported.'
    raise OptionError(option, f"{problem} {suggest(name or '', dict.fromkeys([*classes, *also_known]))}")


def _prepare_class(cls: Any, base: type, attribute: str) -> str:
    """Check that `cls` can be registered, make it a dataclass if it is none, and return its name."""
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise UserError(
            f"{cls!r} cannot be registered. Derive it from Layer, MultiSourceLayer or Loss in tfengine.layers."
        )
    if inspect.isabstract(cls):
        raise UserError(f"{cls.__name__} lacks the methods {', '.join(sorted(vars(cls)['__abstractmethods__']))}.")
    name = getattr(cls, attribute, None)
    if not isinstance(name, str):
        raise UserError(f'{cls.__name__} has no name. Add `{attribute} = "..."` to the class.')
    if "__dataclass_fields__" not in vars(cls):
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
    return name.lower()
