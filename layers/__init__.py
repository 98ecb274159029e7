"""The layer and loss library, and what a config needs to add classes of its own."""

from typing import Any, TypeVar

from tfengine.layers import (
    attention,
    convolution,
    dot,
    elementwise,
    formulas,
    linear,
    normalization,
    reduction,
    search,
    sequences,
    shapes,
)
from tfengine.layers.losses import ctc, edit_distance, framewise
from tfengine.layers.recurrent import rec
from tfengine.network.contexts import EmitContext, InferContext
from tfengine.network.layer import BaseLayer, Layer, MultiSourceLayer, Param, Plan
from tfengine.network.layout import fill_padding
from tfengine.network.loss import Loss, LossSums
from tfengine.network.registry import Registry

__all__ = [
    "EmitContext",
    "InferContext",
    "Layer",
    "Loss",
    "LossSums",
    "MultiSourceLayer",
    "Param",
    "Plan",
    "fill_padding",
    "register_layer_class",
    "register_loss_class",
]

_LayerClass = TypeVar("_LayerClass", bound=type[BaseLayer[Any]])
_LossClass = TypeVar("_LossClass", bound=type[Loss])


def builtin_registry() -> Registry:
    """Every class of the library's modules that has a name."""
    builtin = Registry()
    of_layers = (
        attention,
        convolution,
        dot,
        elementwise,
        formulas,
        linear,
        normalization,
        rec,
        reduction,
        search,
        sequences,
        shapes,
    )
    for module in (*of_layers, ctc, edit_distance, framewise):
        for cls in vars(module).values():
            if isinstance(cls, type) and "layer_class" in vars(cls):
                builtin.add_layer(cls)
            elif isinstance(cls, type) and "loss_class" in vars(cls):
                builtin.add_loss(cls)
    return builtin


registry = builtin_registry()


def register_layer_class(cls: _LayerClass) -> _LayerClass:
    """Let networks name `cls` by its `layer_class`. Its annotated attributes are its options."""
    registry.add_layer(cls)
    return cls


def register_loss_class(cls: _LossClass) -> _LossClass:
    """Let layers name `cls` by its `loss_class`. Its annotated attributes are its `loss_opts`."""
    registry.add_loss(cls)
    return cls
