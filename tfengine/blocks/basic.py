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


def embedding(source: str = "data", *, width: int, scaled: bool = False, name: str = "embedding") -> Layers:
    """Return a layer that embeds labels, [B, T], as vectors, [B, T, width].

    The vectors start with unit variance, so that an added positional encoding does not dominate them. If `scaled`,
    they are stored `sqrt(width)` times smaller, so that Adam moves them faster and an output layer can share them.
    """
    if scaled:
        return {name: linear(source, width, with_bias=False, **_scaled_options(width))}
    return {name: linear(source, width, with_bias=False, forward_weights_init="random_normal_initializer()")}


def _scaled_options(width: int) -> Options:
    return {
        "forward_weights_init": f"random_normal_initializer(stddev={width**-0.5:.4g})",
        "activation": f"identity * {width**0.5:.4g}",
    }


def word_embedding(
    words: str = "data",
    spellings: str = "data:spelling",
    *,
    width: int,
    dropout: float = 0.2,
    buckets: int = 20_000,
    name: str = "embedding",
) -> Layers:
    """Return layers that embed words, [B, T], as the sum of a word's own vector and one from its character n-grams.

    `spellings` is [B, T, word length]. Training leaves out each word's own vector, and each n-gram, with the
    probability `dropout`. The network thereby learns to read words that it has not seen.
    """
    small = {"forward_weights_init": "random_normal_initializer(stddev=0.05)"}
    whole_words = {"dropout": dropout, "dropout_noise_shape": {"*": None, "F": 1}} if dropout else {}
    ngrams = {"class": "ngram_embedding", "n_out": width, "buckets": buckets, "ngram_dropout": dropout}
    return {
        f"{name}_word": linear(words, width, with_bias=False, **small),
        f"{name}_kept": {"class": "copy", "from": f"{name}_word", **whole_words},
        f"{name}_ngrams": {**ngrams, **small, "from": spellings},
        f"{name}_spelled": {"class": "reinterpret_data", "size_base": f"{name}_word", "from": f"{name}_ngrams"},
        name: {"class": "combine", "kind": "add", "from": [f"{name}_kept", f"{name}_spelled"]},
    }


def conv_encoder(
    source: str,
    *,
    width: int,
    strides: Sequence[int] = (2, 1),
    kernel: int = 5,
    dropout: float = 0.0,
    name: str = "encoder",
) -> Layers:
    """Return an encoder with a convolution over time, layer norm and ReLU for each of `strides`.

    It maps [B, T, F] to [B, T', width], where T' is T divided by all strides, rounded up.
    """
    layers: Layers = {}
    conv = {"class": "conv", "filter_size": (kernel,), "padding": "same", "n_out": width, **dropout_options(dropout)}
    for number, stride in enumerate(strides, 1):
        block = f"{name}{number}"
        layers[f"{block}_conv"] = {**conv, "strides": stride, "from": source}
        layers[f"{block}_norm"] = {"class": "layer_norm", "from": f"{block}_conv"}
        source = name if number == len(strides) else block
        layers[source] = {"class": "activation", "activation": "relu", "from": f"{block}_norm"}
    return layers
