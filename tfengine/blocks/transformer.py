"""Blocks of self-attention. All normalise the input of each residual branch, and their own output."""

from dataclasses import dataclass, field
from typing import Unpack

from tfengine.blocks.basic import Layers, Options, dropping, embedding, linear
from tfengine.blocks.decoding import LoopOptions, attention_weights, decoder_loop


@dataclass
class _Stack:
    """Residual branches on top of the layer `top`."""

    top: str
    width: int
    heads: int
    dropout: float
    recompute: bool
    layers: Layers = field(default_factory=dict)

    def put(self, name: str, options: Options) -> None:
        self.layers[name], self.top = {**options, "from": self.top}, name

    def branch(self, name: str, **steps: Options) -> None:
        """Each step reads the one before, unless it names its sources."""
        below, before = self.top, set(self.layers)
        self.put(f"{name}_norm", {"class": "layer_norm"})
        for role, options in steps.items():
            self.layers[f"{name}_{role}"], self.top = {"from": self.top, **options}, f"{name}_{role}"
        self.put(f"{name}_drop", {"class": "copy", **dropping(self.dropout)})
        for within in self.layers.keys() - before if self.recompute else ():
            self.layers[within] = {**self.layers[within], "recompute": True}
        self.layers[name], self.top = {"class": "combine", "kind": "add", "from": [below, self.top]}, name

    def linear(self, factor: int = 1, activation: str | None = None) -> Options:
        return {"class": "linear", "activation": activation, "n_out": factor * self.width}

    def feed_forward(self, name: str, activation: str, scale: str | None = None) -> None:
        self.branch(name, wide=self.linear(4, activation), out=self.linear(1, scale))

    def self_attention(self, name: str, **options: object) -> None:
        sizes = {"num_heads": self.heads, "total_key_dim": self.width, "n_out": self.width}
        self.branch(name, heads={"class": "self_attention", **sizes, **options}, out=self.linear())

    def cross_attention(self, name: str, encoder: str, prefix: str) -> Layers:
        """Returns the layers for keys and values, which belong outside the loop."""
        size = self.width // self.heads
        split = {"class": "split_dims", "axis": "F", "dims": (self.heads, size)}
        self.branch(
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
    dropout: float = 0.1,
    recompute: bool = False,
    name: str = "encoder",
) -> Layers:
    """A Transformer with sinusoids for positions. `source` has `width` features."""
    stack = _Stack(source, width, heads, dropout, recompute)
    stack.put(f"{name}_placed", {"class": "positional_encoding", "add_to_input": True})
    for number in range(1, depth + 1):
        stack.self_attention(f"{name}{number}_self")
        stack.feed_forward(f"{name}{number}_ff", "relu")
    stack.put(name, {"class": "layer_norm"})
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
    """A convolution for each of `strides`, then Conformer blocks with relative positions, and layer norm throughout."""
    stack = _Stack(source, width, heads, dropout, recompute)
    conv = {"class": "conv", "padding": "same", "with_bias": True, "n_out": width}
    for number, stride in enumerate(strides, 1):
        stack.put(f"{name}_front{number}", {**conv, "filter_size": (3,), "strides": stride, "activation": "swish"})
    stack.put(f"{name}_front", stack.linear())
    for block in (f"{name}{number}" for number in range(1, depth + 1)):
        stack.feed_forward(f"{block}_ff1", "swish", "identity * 0.5")
        distances = {"class": "relative_positional_encoding", "n_out": width // heads, "from": stack.top}
        stack.layers[f"{block}_distances"] = distances
        stack.self_attention(f"{block}_self", key_shift=f"{block}_distances")
        stack.branch(
            f"{block}_conv",
            wide=stack.linear(2),
            gated={"class": "gating", "activation": "identity"},
            depthwise={**conv, "filter_size": (kernel,), "groups": width},
            level={"class": "layer_norm"},
            swish={"class": "activation", "activation": "swish"},
            out=stack.linear(),
        )
        stack.feed_forward(f"{block}_ff2", "swish", "identity * 0.5")
        stack.put(block, {"class": "layer_norm"})
    stack.put(name, {"class": "copy"})
    return stack.layers


def transformer_decoder(
    encoder: str | None = "encoder",
    *,
    depth: int,
    width: int,
    heads: int = 4,
    dropout: float = 0.1,
    recompute: bool = False,
    name: str = "output",
    **loop: Unpack[LoopOptions],
) -> Layers:
    """A causal Transformer that attends to `encoder`. With None, it is a language model."""
    stack = _Stack("embedding", width, heads, dropout, recompute, embedding("prev:output", width=width))
    stack.put("placed", {"class": "positional_encoding", "add_to_input": True})
    outside: Layers = {}
    for number in range(1, depth + 1):
        stack.self_attention(f"self{number}", attention_left_only=True)
        if encoder:
            outside |= stack.cross_attention(f"cross{number}", encoder, f"{name}{number}")
        stack.feed_forward(f"ff{number}", "relu")
    stack.put("readout", {"class": "layer_norm"})
    return outside | decoder_loop(stack.layers, encoder, name, **loop)
