"""Transformer blocks in the variants that published models use, with a `linear` layer for each projection.

A block `name` has the branches "self", "cross" and "ff". Their layers are named as in "encoder1_self_query".
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tfengine.blocks.basic import Layers, Options, dropout_options, linear
from tfengine.blocks.decoding import decoder_loop


@dataclass(frozen=True, kw_only=True)
class BlockSpec:
    """The sizes and variants that all blocks of a stack share."""

    width: int
    heads: int
    ff_width: int
    head_size: int | None = None
    """By default `width / heads`."""
    key_heads: int | None = None
    """The number of heads of the keys and values, by default `heads`."""
    activation: str = "gelu"
    gated: bool = False
    """The feed-forward branch multiplies "ff_gate", which has the activation, by the linear "ff_wide"."""
    norm: Literal["layer_norm", "rms_norm"] = "layer_norm"
    epsilon: float = 1e-5
    pre_norm: bool = True
    """Each branch normalises its input. Otherwise the sum with the branch's input is normalised."""
    attention_bias: bool = True
    key_bias: bool = True
    """If False, the keys have no bias even with `attention_bias`."""
    ff_bias: bool = True
    scale: float | None = None
    rotary: Mapping[str, Any] | None = None
    """The options of "rotary_encoding" besides `head_size`, if self-attention has rotary positions."""
    dropout: float = 0.0
    """On the output of each branch."""
    attention_dropout: float = 0.0
    ff_dropout: float = 0.0
    """Between the layers of the feed-forward branch."""

    @property
    def size_of_head(self) -> int:
        return self.head_size or self.width // self.heads

    def norm_layer(self, source: str) -> Options:
        return {"class": self.norm, "epsilon": self.epsilon, "from": source}


def dropout_layer(source: str, rate: float) -> Options:
    """Return a layer that applies dropout. With a rate of 0 it stays as a copy, so that no name depends on the rate."""
    return {"class": "copy", "from": source, **dropout_options(rate)}


def transformer_block(
    name: str,
    source: str,
    spec: BlockSpec,
    *,
    causal: bool = False,
    position_bias: str | None = None,
    attends_to_encoder: bool = False,
) -> Layers:
    """Return a block of self-attention and feed-forward layers, from `source` to the layer `name`.

    With `attends_to_encoder`, the block is for a loop, and the layers of `encoder_projections` belong outside it.
    """
    branch = f"{name}_self"
    inner = _input_of(branch, source, spec)
    layers = _keys_and_values(branch, inner, spec)
    options: Options = {"causal": causal, **({"position_bias": position_bias} if position_bias else {})}
    layers |= _attention(branch, inner, branch, spec, options, spec.rotary)
    layers, top = _residual(branch, branch, source, layers, spec), branch
    if attends_to_encoder:
        branch = f"{name}_cross"
        cross = _attention(branch, _input_of(branch, top, spec), f"base:{branch}", spec, {}, None)
        layers, top = layers | _residual(branch, branch, top, cross, spec), branch
    branch = f"{name}_ff"
    return layers | _residual(branch, name, top, _feed_forward(branch, _input_of(branch, top, spec), spec), spec)


def encoder_projections(name: str, encoder: str, spec: BlockSpec) -> Layers:
    """Return the layers for the keys and values with which the decoder's block `name` attends to `encoder`."""
    return _keys_and_values(f"{name}_cross", encoder, spec)


def token_decoder(
    step: Layers,
    *,
    start_label: int,
    end_labels: Sequence[int],
    max_length: int | str,
    tied_to: str | None = None,
    beam_size: int = 1,
    label_smoothing: float = 0.0,
    choice: Mapping[str, Any] | None = None,
) -> Layers:
    """Return the loop "output_beam" around the layers of one `step`, which lead from "prev:output" to "readout".

    The layer "prob" has no bias. Its weights are [labels, width], and with `tied_to` they are that embedding's.
    `choice` has more options for the layer that chooses labels. The variables are named without the loop.
    """
    layers = decoder_loop(
        step,
        None,
        "output",
        label_smoothing=label_smoothing,
        beam_size=beam_size,
        max_length=max_length,
        end_label=end_labels[0],
    )
    layers["output_beam"]["name_scope"] = ""
    unit = layers["output_beam"]["unit"]
    unit["prob"] |= {"with_bias": False, "use_transposed_weights": True}
    if tied_to:
        unit["prob"]["reuse_params"] = tied_to
    unit["output"] |= {"initial_output": start_label, **(choice or {})}
    if len(end_labels) > 1:
        unit["end"]["value"] = list(end_labels)
    return layers


def _input_of(branch: str, source: str, spec: BlockSpec) -> str:
    return f"{branch}_norm" if spec.pre_norm else source


def _residual(branch: str, output: str, source: str, layers: Layers, spec: BlockSpec) -> Layers:
    """Add the norm, dropout and the sum with `source` to a branch's `layers`, which end in "<branch>_out"."""
    layers = layers | {f"{branch}_drop": dropout_layer(f"{branch}_out", spec.dropout)}
    total = {"class": "combine", "kind": "add", "from": [source, f"{branch}_drop"]}
    if spec.pre_norm:
        return {f"{branch}_norm": spec.norm_layer(source), **layers, output: total}
    norm = spec.norm_layer(f"{branch}_sum")
    return {
        **layers,
        f"{branch}_sum": total,
        f"{branch}_norm": norm,
        output: {"class": "copy", "from": f"{branch}_norm"},
    }


def _keys_and_values(branch: str, source: str, spec: BlockSpec) -> Layers:
    width = (spec.key_heads or spec.heads) * spec.size_of_head
    return {
        f"{branch}_key": linear(source, width, with_bias=spec.attention_bias and spec.key_bias),
        f"{branch}_value": linear(source, width, with_bias=spec.attention_bias),
    }


def _attention(
    branch: str, source: str, memory: str, spec: BlockSpec, options: Options, rotary: Mapping[str, Any] | None
) -> Layers:
    """Return the layers from the queries to the output projection, for "<memory>_key" and "<memory>_value"."""
    queries, keys = f"{branch}_query", f"{memory}_key"
    layers = {queries: linear(source, spec.heads * spec.size_of_head, with_bias=spec.attention_bias)}
    if rotary is not None:
        for name in (queries, keys):
            layers[f"{name}_rotated"] = {
                "class": "rotary_encoding",
                "head_size": spec.size_of_head,
                **rotary,
                "from": name,
            }
        queries, keys = f"{queries}_rotated", f"{keys}_rotated"
    heads = {"class": "attention", "num_heads": spec.heads, "keys": keys, "values": f"{memory}_value", **options}
    if spec.scale is not None:
        heads["scale"] = spec.scale
    if spec.attention_dropout:
        heads["attention_dropout"] = spec.attention_dropout
    layers[f"{branch}_heads"] = {**heads, "from": queries}
    return layers | {f"{branch}_out": linear(f"{branch}_heads", spec.width, with_bias=spec.attention_bias)}


def _feed_forward(branch: str, source: str, spec: BlockSpec) -> Layers:
    wide, top = linear(source, spec.ff_width, with_bias=spec.ff_bias), f"{branch}_wide"
    layers = {top: {**wide, "activation": spec.activation}}
    if spec.gated:
        product = {"class": "combine", "kind": "mul", "from": [f"{branch}_gate", top]}
        layers, top = {f"{branch}_gate": layers[top], top: wide, f"{branch}_gated": product}, f"{branch}_gated"
    out = linear(top, spec.width, with_bias=spec.ff_bias, **dropout_options(spec.ff_dropout))
    return layers | {f"{branch}_out": out}
