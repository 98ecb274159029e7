"""Llama, and the models that are published in its format, such as SmolLM2."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from tfengine.blocks.attention_blocks import BlockSpec, transformer_block
from tfengine.blocks.basic import linear
from tfengine.pretrained import weight_map
from tfengine.pretrained.family import Blueprint
from tfengine.pretrained.files import ModelFiles
from tfengine.pretrained.model_config import ModelConfig
from tfengine.pretrained.text_decoder import TextDecoder

_NORMS = {"input_layernorm": "self_norm", "post_attention_layernorm": "ff_norm"}
_ATTENTION = {"q_proj": "self_query", "k_proj": "self_key", "v_proj": "self_value", "o_proj": "self_out"}
_FEED_FORWARD = {"gate_proj": "ff_gate", "up_proj": "ff_wide", "down_proj": "ff_out"}


@final
@dataclass(frozen=True, kw_only=True)
class Llama(TextDecoder):
    """A language model with RMS norm, rotary positions, grouped heads and a gated feed-forward branch."""

    model_types = ("llama",)
    tasks = ("lm",)

    def build(self, files: ModelFiles) -> Blueprint:
        config = files.config
        width, heads = config.size("hidden_size"), config.size("num_attention_heads")
        head_size, positions = config.size("head_dim", width // heads), config.size("max_position_embeddings", 2048)
        spec = BlockSpec(
            width=width,
            heads=heads,
            head_size=head_size,
            key_heads=config.size("num_key_value_heads", heads),
            ff_width=config.size("intermediate_size"),
            activation=config.activation("hidden_act", "silu"),
            gated=True,
            norm="rms_norm",
            epsilon=config.number("rms_norm_eps", 1e-6),
            attention_bias=config.flag("attention_bias", False),
            ff_bias=config.flag("mlp_bias", False),
            rotary={**_rotary_options(config, head_size), "num_positions": positions},
            attention_dropout=self.rate(files, "attention_dropout", 0.0),
        )
        step = {"embedding": linear("prev:output", width, with_bias=False)}
        links, top = weight_map.embedding("model.embed_tokens", "embedding"), "embedding"
        for index in range(config.size("num_hidden_layers")):
            module, block = f"model.layers.{index}", f"decoder{index + 1}"
            step, top = step | transformer_block(block, top, spec, causal=True), block
            links += weight_map.for_block(weight_map.norm, module, block, _NORMS, bias=False)
            for part, layers, bias in (
                ("self_attn", _ATTENTION, spec.attention_bias),
                ("mlp", _FEED_FORWARD, spec.ff_bias),
            ):
                links += weight_map.for_block(weight_map.linear, f"{module}.{part}", block, layers, bias=bias)
        step["readout"] = spec.norm_layer(top)
        return self.language_model(
            files,
            step,
            links + weight_map.norm("model.norm", "readout", bias=False),
            positions=positions,
            is_tied=config.flag("tie_word_embeddings", False),
            architecture="LlamaForCausalLM",
            prefix="model.",
            unused=["*rotary_emb.inv_freq"],
        )


def _rotary_options(config: ModelConfig, head_size: int) -> dict[str, Any]:
    """Return the options of "rotary_encoding". Older files have the base beside the scaling, and newer ones in it."""
    config.only("rope_interleaved", False)
    config.only("partial_rotary_factor", 1.0)
    option = "rope_scaling" if config.values.get("rope_scaling") else "rope_parameters"
    rope = ModelConfig(f'{config.location}, in "{option}"', config.get(option, Mapping[str, Any], {}))
    rope.only("partial_rotary_factor", 1.0)
    base = rope.number("rope_theta", config.number("rope_theta", 1e4))
    kinds = {kind: kind for kind in ("default", "linear", "llama3")}
    kind = rope.choice("rope_type" if "rope_type" in rope.values else "type", kinds, "default")
    if kind == "default":
        return {"base": base}
    frequencies = base ** -(np.arange(0, head_size, 2) / head_size)
    kept = np.zeros_like(frequencies)  # the share of each frequency that is not slowed down
    if kind == "llama3":
        turns = frequencies * rope.size("original_max_position_embeddings") / (2 * np.pi)
        kept = np.interp(turns, [rope.get("low_freq_factor", float), rope.get("high_freq_factor", float)], [0, 1])
    return {"frequencies": (frequencies * (kept + (1 - kept) / rope.get("factor", float))).tolist()}
