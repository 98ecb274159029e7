"""The parts that several blocks share."""

from collections.abc import Sequence
from typing import Any

Options = dict[str, Any]
Layers = dict[str, Options]
Sources = str | list[str]


def linear(source: Sources, width: int, **options: Any) -> Options:
    return {"class": "linear", "activation": None, "n_out": width, "from": source, **options}


def dropping(rate: float) -> Options:
    """The options that give each element of a layer's input a mask of its own."""
    return {"dropout": rate, "dropout_noise_shape": {"*": None}} if rate else {}


def embedding(source: str = "data", *, width: int, name: str = "embedding") -> Layers:
    """A vector for each label. It starts with unit variance, so that added positions do not drown it."""
    return {name: linear(source, width, with_bias=False, forward_weights_init="random_normal_initializer()")}


def conv_encoder(
    source: str, *, width: int, strides: Sequence[int] = (2, 1), kernel: int = 5, name: str = "encoder"
) -> Layers:
    """A convolution along time, layer norm and ReLU for each of `strides`."""
    layers: Layers = {}
    conv = {"class": "conv", "filter_size": (kernel,), "padding": "same", "n_out": width}
    for number, stride in enumerate(strides, 1):
        block = f"{name}{number}"
        layers[f"{block}_conv"] = {**conv, "strides": stride, "from": source}
        layers[f"{block}_norm"] = {"class": "layer_norm", "from": f"{block}_conv"}
        source = name if number == len(strides) else block
        layers[source] = {"class": "activation", "activation": "relu", "from": f"{block}_norm"}
    return layers
