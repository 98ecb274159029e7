"""Transformer and Conformer blocks. All are pre-norm, and end with a layer norm."""

from dataclasses import dataclass, field
from typing import Unpack

from tfengine.blocks.basic import Layers, Options, dropout_options, embedding, linear
from tfengine.blocks.decoding import LoopOptions, attention_weights, decoder_loop


@dataclass
class _Stack:
    """Collects the layers of a stack of residual blocks. `top` names the layer that the next one reads."""

    top: str
    width: int
    heads: int
    dropout: float
    recompute: bool
    ff_factor: int = 4
    layers: Layers = field(default_factory=dict)

    def append(self, name: str, options: Options) -> None:
        """Add a layer that reads the top of the stack, and becomes the new top."""
        self.layers[name] = {**options, "from": self.top}
        self.top = name

    def add_residual(self, name: str, **steps: Options) -> None:
        """Add a residual branch: layer norm, the layers `steps`, dropout, and the sum with the branch's input.

        Each of `steps` reads the previous one, unless it names its own sources.
        """
        below, before = self.top, set(self.layers)
        self.append(f"{name}_norm", {"class": "layer_norm"})
        for role, options in steps.items():
            self.layers[f"{name}_{role}"] = {"from": self.top, **options}
            self.top = f"{name}_{role}"
        self.append(f"{name}_drop", {"class": "copy", **dropout_options(self.dropout)})
        if self.recompute:
            for added in self.layers.keys() - before:
                self.layers[added] = {**self.layers[added], "recompute": True}
        self.layers[name] = {"class": "combine", "kind": "add", "from": [below, self.top]}
        self.top = name

    def add_positions(self, name: str, dropout: float) -> None:
        """Add sinusoidal positions to the top, after dropout on it."""
        self.append(name, {"class": "positional_encoding", "add_to_input": True, **dropout_options(dropout)})

    def linear(self, factor: int = 1, activation: str | None = None) -> Options:
        return {"class": "linear", "activation": activation, "n_out": factor * self.width}

    def feed_forward(self, name: str, activation: str, scale: str | None = None) -> None:
        self.add_residual(name, wide=self.linear(self.ff_factor, activation), out=self.linear(1, scale))

    def self_attention(self, name: str, **options: object) -> None:
        sizes = {"num_heads": self.heads, "total_key_dim": self.width, "n_out": self.width}
        self.add_residual(name, heads={"class": "self_attention", **sizes, **options}, out=self.linear())

    def cross_attention(self, name: str, encoder: str, prefix: str) -> Layers:
        """Add attention to `encoder`. Return the layers for its keys and values, which belong outside the loop."""
        size = self.width // self.heads
        split = {"class": "split_dims", "axis": "F", "dims": (self.heads, size)}
        self.add_residual(
            name,
            query=self.linear(),
            queries=split,
            **attention_weights(f"{name}_queries", f"{prefix}_keys", size, prefix=f"{name}_"),
            heads={"class": "generic_attention", "weights": f"{name}_weights", "base": f"base:{prefix}_values"},
            joined={"class": "merge_dims", "axes": ["static:0", "F"]},
            out=self.linear(),
        )
        outside: Layers = {}
        for role in (f"{prefix}_key", f"{prefix}_value"):
            outside |= {role: linear(encoder, self.width), f"{role}s": {**split, "from": role}}
        return outside


def transformer_encoder(
    source: str,
    *,
    depth: int,
    width: int,
    heads: int = 4,
    ff_factor: int = 4,
    dropout: float = 0.1,
    input_dropout: float = 0.0,
    recompute: bool = False,
    name: str = "encoder",
) -> Layers:
    """Return a Transformer encoder with sinusoidal positions. `source` and the output are [B, T, width].

    The feed-forward layers are `ff_factor` times as wide. `input_dropout` applies to `source`.
    """
    stack = _Stack(source, width, heads, dropout, recompute, ff_factor)
    stack.add_positions(f"{name}_placed", input_dropout)
    for number in range(1, depth + 1):
        stack.self_attention(f"{name}{number}_self")
        stack.feed_forward(f"{name}{number}_ff", "relu")
    stack.append(name, {"class": "layer_norm"})
    return stack.layers


def conformer_encoder(
    source: str,
    *,
    depth: int,
    width: int,
    heads: int = 4,
    kernel: int = 15,
    strides: tuple[int, ...] = (2, 2),
    dropout: float = 0.1,
    recompute: bool = False,
    name: str = "encoder",
) -> Layers:
    """Return a Conformer encoder with relative positions, and with layer norm in place of batch norm.

    One convolution for each of `strides` first downsamples `source`, [B, T, F]. The output has `width` features.
    """
    stack = _Stack(source, width, heads, dropout, recompute)
    conv = {"class": "conv", "padding": "same", "with_bias": True, "n_out": width}
    for number, stride in enumerate(strides, 1):
        stack.append(f"{name}_front{number}", {**conv, "filter_size": (3,), "strides": stride, "activation": "swish"})
    stack.append(f"{name}_front", stack.linear())
    for block in (f"{name}{number}" for number in range(1, depth + 1)):
        stack.feed_forward(f"{block}_ff1", "swish", "identity * 0.5")
        distances = {"class": "relative_positional_encoding", "n_out": width // heads, "from": stack.top}
        stack.layers[f"{block}_distances"] = distances
        stack.self_attention(f"{block}_self", key_shift=f"{block}_distances")
        stack.add_residual(
            f"{block}_conv",
            wide=stack.linear(2),
            gated={"class": "gating", "activation": "identity"},
            depthwise={**conv, "filter_size": (kernel,), "groups": width},
            level={"class": "layer_norm"},
            swish={"class": "activation", "activation": "swish"},
            out=stack.linear(),
        )
        stack.feed_forward(f"{block}_ff2", "swish", "identity * 0.5")
        stack.append(block, {"class": "layer_norm"})
    stack.append(name, {"class": "copy"})
    return stack.layers


def transformer_decoder(
    encoder: str | None = "encoder",
    *,
    depth: int,
    width: int,
    heads: int = 4,
    ff_factor: int = 4,
    dropout: float = 0.1,
    input_dropout: float = 0.0,
    tied: bool = False,
    recompute: bool = False,
    name: str = "output",
    **loop: Unpack[LoopOptions],
) -> Layers:
    """Return a Transformer decoder that attends to `encoder`. With `encoder=None`, it is a language model.

    `input_dropout` applies to the embedding. If `tied`, the embedding and the softmax share one matrix.
    """
    embedded = embedding("prev:output", width=width, scaled=tied)
    stack = _Stack("embedding", width, heads, dropout, recompute, ff_factor, embedded)
    stack.add_positions("placed", input_dropout)
    outside: Layers = {}
    for number in range(1, depth + 1):
        stack.self_attention(f"self{number}", attention_left_only=True)
        if encoder:
            outside |= stack.cross_attention(f"cross{number}", encoder, f"{name}{number}")
        stack.feed_forward(f"ff{number}", "relu")
    stack.append("readout", {"class": "layer_norm"})
    return outside | decoder_loop(stack.layers, encoder, name, tied=tied, **loop)
