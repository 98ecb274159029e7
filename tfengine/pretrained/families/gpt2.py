"""GPT-2."""

from dataclasses import dataclass, replace
from typing import final

from tfengine.blocks.attention_blocks import BlockSpec, dropout_layer, transformer_block
from tfengine.blocks.basic import linear
from tfengine.pretrained import weight_map
from tfengine.pretrained.family import Blueprint
from tfengine.pretrained.files import ModelFiles
from tfengine.pretrained.text_decoder import TextDecoder
from tfengine.pretrained.weight_map import Link


@final
@dataclass(frozen=True, kw_only=True)
class Gpt2(TextDecoder):
    """A pre-norm language model with learned positions."""

    model_types = ("gpt2",)
    tasks = ("lm",)

    def build(self, files: ModelFiles) -> Blueprint:
        config = files.config
        config.only("add_cross_attention", False)
        width, positions = config.size("n_embd", 768), config.size("n_positions", 1024)
        spec = BlockSpec(
            width=width,
            heads=config.size("n_head", 12),
            ff_width=config.size("n_inner", 4 * width),
            activation=config.activation("activation_function", "gelu_new"),
            epsilon=config.number("layer_norm_epsilon", 1e-5),
            dropout=self.rate(files, "resid_pdrop", 0.1),
            attention_dropout=self.rate(files, "attn_pdrop", 0.1),
        )
        scale = spec.size_of_head**-0.5 if config.flag("scale_attn_weights", True) else 1.0
        step = {
            "embedding": linear("prev:output", width, with_bias=False),
            "positions": {"class": "positional_embedding", "num_positions": positions, "from": "embedding"},
            "decoder0": dropout_layer("positions", self.rate(files, "embd_pdrop", 0.1)),
        }
        links = weight_map.embedding("transformer.wte", "embedding")
        links += weight_map.embedding("transformer.wpe", "positions")
        depth = config.size("n_layer", 12)
        for number in range(1, depth + 1):
            divisor = number if config.flag("scale_attn_by_inverse_layer_idx", False) else 1
            own_spec = replace(spec, scale=scale / divisor)
            step |= transformer_block(f"decoder{number}", f"decoder{number - 1}", own_spec, causal=True)
            links += _block_links(f"transformer.h.{number - 1}", f"decoder{number}")
        step["readout"] = spec.norm_layer(f"decoder{depth}")
        return self.language_model(
            files,
            step,
            links + weight_map.norm("transformer.ln_f", "readout"),
            positions=positions,
            is_tied=config.flag("tie_word_embeddings", True),
            architecture="GPT2LMHeadModel",
            prefix="transformer.",
            unused=["h.*.attn.bias", "h.*.attn.masked_bias"],  # the causal masks
        )


def _block_links(module: str, block: str) -> list[Link]:
    """GPT-2 stores its matrices as [in, out], and those of the queries, keys and values as one."""
    links = weight_map.for_block(weight_map.norm, module, block, {"ln_1": "self_norm", "ln_2": "ff_norm"})
    for stored, param in (("weight", "W"), ("bias", "b")):
        fused = [f"{block}_self_{role}/{param}" for role in ("query", "key", "value")]
        links += weight_map.split(f"{module}.attn.c_attn.{stored}", fused)
        for part, layer in (("attn.c_proj", "self_out"), ("mlp.c_fc", "ff_wide"), ("mlp.c_proj", "ff_out")):
            links += weight_map.same(f"{module}.{part}.{stored}", f"{block}_{layer}/{param}")
    return links
