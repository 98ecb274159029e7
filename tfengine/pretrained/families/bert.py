"""BERT, DistilBERT, RoBERTa and XLM-R."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, final

from tfengine.blocks.attention_blocks import BlockSpec, dropout_layer, transformer_block
from tfengine.blocks.basic import linear
from tfengine.pretrained import weight_map
from tfengine.pretrained.family import Blueprint
from tfengine.pretrained.files import ModelFiles
from tfengine.pretrained.text_encoder import HeadNames, TextEncoder


class _Names(NamedTuple):
    """How a type of model spells its options and modules, where that is not as BERT does."""

    blocks: str
    linears: Mapping[str, str]
    norms: Mapping[str, str]
    options: Mapping[str, str]


_BERT = _Names(
    "encoder.layer",
    {f"attention.self.{role}": f"self_{role}" for role in ("query", "key", "value")}
    | {"attention.output.dense": "self_out", "intermediate.dense": "ff_wide", "output.dense": "ff_out"},
    {"attention.output.LayerNorm": "self_norm", "output.LayerNorm": "ff_norm"},
    {},
)
_DISTILBERT = _Names(
    "transformer.layer",
    {f"attention.{role[0]}_lin": f"self_{role}" for role in ("query", "key", "value")}
    | {"attention.out_lin": "self_out", "ffn.lin1": "ff_wide", "ffn.lin2": "ff_out"},
    {"sa_layer_norm": "self_norm", "output_layer_norm": "ff_norm"},
    {
        "hidden_size": "dim",
        "num_attention_heads": "n_heads",
        "num_hidden_layers": "n_layers",
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "classifier_dropout": "seq_classif_dropout",
    },
)
_ROBERTA_HEAD = {"pooler": "classifier.dense", "pooler_activation": "tanh", "classifier": "classifier.out_proj"}
_HEADS = {
    "bert": HeadNames(class_name="Bert", pooler="bert.pooler.dense", pooler_activation="tanh", classifier="classifier"),
    "distilbert": HeadNames(
        class_name="DistilBert", pooler="pre_classifier", pooler_activation="relu", classifier="classifier"
    ),
    "roberta": HeadNames(class_name="Roberta", **_ROBERTA_HEAD),
    "xlm-roberta": HeadNames(class_name="XLMRoberta", **_ROBERTA_HEAD),
}
_OTHER_HEADS = ("pooler.*", "cls.*", "lm_head.*", "vocab_*", "*classifier.*", "qa_outputs.*")


@final
@dataclass(frozen=True, kw_only=True)
class Bert(TextEncoder):
    """A post-norm encoder with learned positions."""

    model_types = tuple(_HEADS)

    def build(self, files: ModelFiles) -> Blueprint:
        config, model_type = files.config, files.config.get("model_type", str)
        names, prefix = _DISTILBERT if model_type == "distilbert" else _BERT, model_type.removeprefix("xlm-")
        config.only("position_embedding_type", "absolute")
        config.only("is_decoder", False)
        config.only("add_cross_attention", False)

        def spelled(option: str) -> str:
            return names.options.get(option, option)

        spec = BlockSpec(
            width=config.size(spelled("hidden_size"), 768),
            heads=config.size(spelled("num_attention_heads"), 12),
            ff_width=config.size(spelled("intermediate_size"), 3072),
            activation=config.activation(spelled("hidden_act"), "gelu"),
            epsilon=config.number("layer_norm_eps", 1e-12),
            pre_norm=False,
            dropout=self.rate(files, spelled("hidden_dropout_prob"), 0.1),
            attention_dropout=self.rate(files, spelled("attention_probs_dropout_prob"), 0.1),
        )
        positions = config.size("max_position_embeddings", 512)
        offset = config.get("pad_token_id", int, 1) + 1 if prefix == "roberta" else 0  # it counts from its padding's id
        table, embeddings = {"class": "positional_embedding"}, f"{prefix}.embeddings"
        layers = {
            "embedding": linear("data", spec.width, with_bias=False),
            "positions": {**table, "num_positions": positions, "offset": offset, "from": "embedding"},
        }
        links = weight_map.embedding(f"{embeddings}.word_embeddings", "embedding")
        links += weight_map.embedding(f"{embeddings}.position_embeddings", "positions")
        if names is _BERT:  # every token belongs to the first segment
            count = config.size("type_vocab_size", 2)
            layers["segment"] = {**table, "num_positions": count, "constant": 0, "from": "positions"}
            links += weight_map.embedding(f"{embeddings}.token_type_embeddings", "segment")
        layers["embedding_norm"] = spec.norm_layer("segment" if "segment" in layers else "positions")
        layers["encoder0"] = dropout_layer("embedding_norm", spec.dropout)
        links += weight_map.norm(f"{embeddings}.LayerNorm", "embedding_norm")
        depth = config.size(spelled("num_hidden_layers"))
        for index in range(depth):
            module, block = f"{prefix}.{names.blocks}.{index}", f"encoder{index + 1}"
            layers |= transformer_block(block, f"encoder{index}", spec)
            links += weight_map.for_block(weight_map.linear, module, block, names.linears)
            links += weight_map.for_block(weight_map.norm, module, block, names.norms)
        layers["encoder"] = {"class": "copy", "from": f"encoder{depth}"}
        return self.with_head(
            files,
            layers,
            links,
            _HEADS[model_type],
            width=spec.width,
            positions=positions - offset,
            dropout=self.rate(files, spelled("classifier_dropout"), spec.dropout),
            prefix=f"{prefix}.",
            renamed={"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"},
            unused=[*_OTHER_HEADS, "embeddings.position_ids", "embeddings.token_type_ids"],
        )
