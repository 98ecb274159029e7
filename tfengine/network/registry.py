"""The layer and loss classes that a network may name."""

import dataclasses
import inspect
from dataclasses import dataclass, field
from typing import Any

from tfengine.errors import UserError
from tfengine.network.layer import BaseLayer
from tfengine.network.loss import Loss


@dataclass(frozen=True)
class Registry:
    layers: dict[str, type[BaseLayer[Any]]] = field(default_factory=dict)
    losses: dict[str, type[Loss]] = field(default_factory=dict)

    def add_layer(self, cls: type[BaseLayer[Any]]) -> None:
        self.layers[_checked_name(cls, BaseLayer, "layer_class")] = cls

    def add_loss(self, cls: type[Loss]) -> None:
        self.losses[_checked_name(cls, Loss, "loss_class")] = cls


def _checked_name(cls: Any, base: type, attribute: str) -> str:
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
