"""Embeddings, a convolutional encoder, and the layer options that several blocks share."""

from collections.abc import Sequence
from typing import Any

Options = dict[str, Any]
Layers = dict[str, Options]
Sources = str | list[str]


def linear(source: Sources, width: int, **options: Any) -> Options:
    """Return the options of a linear layer with `width` outputs and, by default, no activation."""
    return {"class": "linear", "activation": None, "n_out": width, "from": source, **options}


def dropout_options(rate: float) -> Options:
    """Return the options for dropout on a layer's input, with an independent mask for each element."""
    return {"dropout": rate, "dropout_noise_shape": {"*": None}} if rate else {}


def embedding(source: str = "data", *, width: int, name: str = "embedding") -> Layers:
    """Return a layer that embeds labels, [B, T], as vectors, [B, T, width].

    The vectors start with unit variance, so that an added positional encoding does not dominate them.
    """
    return {name: linear(source, width, with_bias=False, forward_weights_init="random_normal_initializer()")}


def conv_encoder(
    source: str, *, width: int, strides: Sequence[int] = (2, 1), kernel: int = 5, name: str = "encoder"
) -> Layers:
    """Return an encoder with a convolution over time, layer norm and ReLU for each of `strides`.

    It maps [B, T, F] to [B, T', width], where T' is T divided by all strides, rounded up.
    """
    layers: Layers = {}
    conv = {"class": "conv", "filter_size": (kernel,), "padding": "same", "n_out": width}
    for number, stride in enumerate(strides, 1):
        block = f"{name}{number}"
        layers[f"{block}_conv"] = {**conv, "strides": stride, "from": source}
        layers[f"{block}_norm"] = {"class": "layer_norm", "from": f"{block}_conv"}
        source = name if number == len(strides) else block
        layers[source] = {"class": "activation", "activation": "relu", "from": f"{block}_norm"}
    return layers
