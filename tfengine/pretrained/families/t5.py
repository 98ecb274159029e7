"""T5, and its gated variant: T5 1.1 and Flan-T5."""

from dataclasses import dataclass
from typing import final

from tfengine.blocks.attention_blocks import (
    BlockSpec,
    dropout_layer,
    encoder_projections,
    token_decoder,
    transformer_block,
)
from tfengine.blocks.basic import Layers, linear
from tfengine.errors import OptionError
from tfengine.pretrained import weight_map
from tfengine.pretrained.family import Blueprint
from tfengine.pretrained.files import ModelFiles
from tfengine.pretrained.text_decoder import TextDecoder
from tfengine.pretrained.tokenizer_files import end_labels, target_vocab, tokenizer_vocab
from tfengine.pretrained.weight_map import Link

_FEED_FORWARD_KINDS = {
    **{name: (name, False) for name in ("relu", "gelu", "silu")},
    **{"gated-gelu": ("gelu_tanh", True), "gated-relu": ("relu", True), "gated-silu": ("silu", True)},
}
"""The activation, and whether it gates, by the option "feed_forward_proj"."""
_PROJECTIONS = {"q": "query", "k": "key", "v": "value", "o": "out"}


@final
@dataclass(frozen=True, kw_only=True)
class T5(TextDecoder):
    """An encoder and a decoder that share their embedding, with RMS norm and a bias for relative positions."""

    model_types = ("t5",)
    tasks = ("seq2seq",)

    text_prefix: str = ""
    """A text before each input, such as "summarize: "."""

    def build(self, files: ModelFiles) -> Blueprint:
        if self.truncate:
            raise OptionError("truncate", "has no effect, as T5 takes texts of any length. Remove it.")
        config, spec = files.config, self._block_spec(files)
        depth, ends = config.size("num_layers", 6), end_labels(files, 1)
        network = {"embedding": linear("data", spec.width, with_bias=False)}
        network |= self._stack(files, spec, "encoder", depth)
        step = {"target_embedding": linear("prev:output", spec.width, with_bias=False, reuse_params="base:embedding")}
        decoder_depth = config.size("num_decoder_layers", depth)
        step |= self._stack(files, spec, "decoder", decoder_depth)
        network["decoder_distances"] = step.pop("decoder_distances")
        for number in range(1, decoder_depth + 1):
            network |= encoder_projections(f"decoder{number}", "encoder", spec)

        is_tied = config.flag("tie_word_embeddings", True)
        is_scaled = config.flag("scale_decoder_outputs", is_tied)
        if is_tied and not is_scaled:  # Transformers 5 marks every model as tied, and then only the weights tell
            is_tied = "lm_head.weight" not in files.weights.shapes
        scaling = f"identity * {spec.width**-0.5:.12f}" if is_scaled else "identity"
        step["readout"] = {"class": "activation", "activation": scaling, "from": "decoder"}
        network |= token_decoder(
            step,
            start_label=config.get("decoder_start_token_id", int, 0),
            end_labels=ends,
            max_length=self.max_length,
            tied_to="base:embedding" if is_tied else None,
            beam_size=self.beam_size,
        )
        links = weight_map.embedding("shared", "embedding") + (
            [] if is_tied else weight_map.embedding("lm_head", "prob")
        )
        tied = ["encoder.embed_tokens", "decoder.embed_tokens", *(["lm_head"] if is_tied else [])]
        return Blueprint(
            task="seq2seq",
            network=network,
            columns={
                "data": {"vocab": tokenizer_vocab(files, text_prefix=self.text_prefix)},
                "classes": {"vocab": target_vocab(files, ends[0])},
            },
            architecture="T5ForConditionalGeneration",
            links=links + _stack_links("encoder", depth, spec) + _stack_links("decoder", decoder_depth, spec),
            copies={f"{module}.weight": "shared.weight" for module in tied},
            unused=["decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"],
        )

    def _block_spec(self, files: ModelFiles) -> BlockSpec:
        config, dropout = files.config, self.rate(files, "dropout_rate", 0.1)
        activation, gated = config.choice("feed_forward_proj", _FEED_FORWARD_KINDS, "relu")
        return BlockSpec(
            width=config.size("d_model", 512),
            heads=config.size("num_heads", 8),
            head_size=config.size("d_kv", 64),
            ff_width=config.size("d_ff", 2048),
            activation=config.activation("dense_act_fn", "relu") if "dense_act_fn" in config.values else activation,
            gated=config.flag("is_gated_act", gated),
            norm="rms_norm",
            epsilon=config.number("layer_norm_epsilon", 1e-6),
            attention_bias=False,
            ff_bias=False,
            scale=1.0,
            dropout=dropout,
            attention_dropout=dropout,
            ff_dropout=dropout,
        )

    def _stack(self, files: ModelFiles, spec: BlockSpec, name: str, depth: int) -> Layers:
        """Return the layers of the "encoder" or the "decoder", from its embedding to the layer of that name."""
        is_decoder = name == "decoder"
        layers = {
            f"{name}0": dropout_layer("target_embedding" if is_decoder else "embedding", spec.dropout),
            f"{name}_distances": {
                "class": "relative_position_bias",
                "num_heads": spec.heads,
                "num_buckets": files.config.size("relative_attention_num_buckets", 32),
                "max_distance": files.config.size("relative_attention_max_distance", 128),
                "causal": is_decoder,
                "from": [],
            },
        }
        bias = "base:decoder_distances" if is_decoder else "encoder_distances"
        for number in range(1, depth + 1):
            block, source = f"{name}{number}", f"{name}{number - 1}"
            layers |= transformer_block(
                block, source, spec, causal=is_decoder, position_bias=bias, attends_to_encoder=is_decoder
            )
        layers[f"{name}_norm"] = spec.norm_layer(f"{name}{depth}")
        return layers | {name: dropout_layer(f"{name}_norm", spec.dropout)}


def _stack_links(name: str, depth: int, spec: BlockSpec) -> list[Link]:
    wide = {"wi_0": "gate", "wi_1": "wide"} if spec.gated else {"wi": "wide"}
    branches = [("self", "SelfAttention", _PROJECTIONS), ("ff", "DenseReluDense", {**wide, "wo": "out"})]
    if name == "decoder":
        branches.insert(1, ("cross", "EncDecAttention", _PROJECTIONS))
    links = weight_map.embedding(f"{name}.block.0.layer.0.SelfAttention.relative_attention_bias", f"{name}_distances")
    for index in range(depth):
        for place, (branch, part, layers) in enumerate(branches):
            module, block = f"{name}.block.{index}.layer.{place}", f"{name}{index + 1}_{branch}"
            links += weight_map.norm(f"{module}.layer_norm", f"{block}_norm", bias=False)
            links += weight_map.for_block(weight_map.linear, f"{module}.{part}", block, layers, bias=False)
    return links + weight_map.norm(f"{name}.final_layer_norm", f"{name}_norm", bias=False)
