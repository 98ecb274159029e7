"""wav2vec 2.0 and XLS-R, with group norm or layer norm in the convolutions, and with post-norm or pre-norm blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, final

from tfengine.blocks.attention_blocks import BlockSpec, dropout_layer, transformer_block
from tfengine.blocks.basic import Layers, linear
from tfengine.pretrained import ctc_head, weight_map
from tfengine.pretrained.audio_files import check_front_end, preprocessor_config
from tfengine.pretrained.family import Blueprint, Export, Family
from tfengine.pretrained.files import ModelFiles
from tfengine.pretrained.weight_map import Link

_ARCHITECTURE = "Wav2Vec2ForCTC"
_LINEARS = {
    **{f"attention.{role[0]}_proj": f"self_{role}" for role in ("query", "key", "value")},
    "attention.out_proj": "self_out",
    "feed_forward.intermediate_dense": "ff_wide",
    "feed_forward.output_dense": "ff_out",
}
_NORMS = {"layer_norm": "self_norm", "final_layer_norm": "ff_norm"}
_OTHER_HEADS = ("quantizer.*", "project_q.*", "project_hid.*", "projector.*", "classifier.*", "layer_weights")


@final
@dataclass(frozen=True, kw_only=True)
class Wav2Vec2(Family):
    """Convolutions over the samples, a Transformer encoder, and a CTC head."""

    model_types = ("wav2vec2",)
    tasks = ("ctc",)

    new_head: bool = False
    """Whether the model's own CTC head is replaced by one for the characters of the training data."""

    def build(self, files: ModelFiles) -> Blueprint:
        config, dropout = files.config, self.rate(files, "final_dropout", 0.1)
        for option in ("add_adapter", "adapter_attn_dim"):
            config.refuse(option, "the model has adapter layers")
        spec = BlockSpec(
            width=config.size("hidden_size", 768),
            heads=config.size("num_attention_heads", 12),
            ff_width=config.size("intermediate_size", 3072),
            activation=config.activation("hidden_act", "gelu"),
            epsilon=config.number("layer_norm_eps", 1e-5),
            pre_norm=config.flag("do_stable_layer_norm", False),
            dropout=self.rate(files, "hidden_dropout", 0.1),
            attention_dropout=self.rate(files, "attention_dropout", 0.1),
            ff_dropout=self.rate(files, "activation_dropout", 0.1),
        )
        head = ctc_head.own_head(files, dropout) if self._keeps_head(files) else ctc_head.new_head(dropout)
        parts = [_convolutions(files), self._projection(files, spec), _encoder(files, spec)]
        return Blueprint(
            task="ctc",
            network={name: layer for layers, _ in parts for name, layer in layers.items()} | {"output": head.layer},
            columns={"data": {"audio": _audio(files)}, "classes": {"vocab": head.vocab}},
            architecture=_ARCHITECTURE,
            links=[link for _, links in parts for link in links] + head.links,
            prefix="wav2vec2.",
            renamed={"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"},
            unused=[*_OTHER_HEADS, "masked_spec_embed"],
        )

    def prepare_export(self, files: ModelFiles, blueprint: Blueprint, export: Export) -> None:
        check_front_end(blueprint, export)
        if not self._keeps_head(files):
            ctc_head.export_new_head(export)

    def _keeps_head(self, files: ModelFiles) -> bool:
        return not self.new_head and _ARCHITECTURE in files.config.get("architectures", Sequence[str], ())

    def _projection(self, files: ModelFiles, spec: BlockSpec) -> tuple[Layers, list[Link]]:
        """Return the layers from "features" to "masked", which in training hides spans of frames and of features."""
        config, module = files.config, "wav2vec2.feature_projection"
        shares = [config.number("mask_time_prob", 0.05), config.number("mask_feature_prob", 0.0)]
        has_frame = any(shares)
        if self.dropout == 0 or not config.flag("apply_spec_augment", True):
            shares = [0.0, 0.0]
        frames = {"share": shares[0], "length": config.size("mask_time_length", 10), "learned": has_frame}
        features = {"share": shares[1], "length": config.size("mask_feature_length", 10), "axis": "F"}
        layers = {
            "projection_norm": spec.norm_layer("features"),
            "projection": linear("projection_norm", spec.width),
            "projection_drop": dropout_layer("projection", self.rate(files, "feat_proj_dropout", 0.0)),
            "masked_frames": {"class": "mask_spans", **frames, "from": "projection_drop"},
            "masked": {"class": "mask_spans", **features, "from": "masked_frames"},
        }
        links = weight_map.norm(f"{module}.layer_norm", "projection_norm")
        links += weight_map.linear(f"{module}.projection", "projection")
        if has_frame:
            links += weight_map.optional(weight_map.same("wav2vec2.masked_spec_embed", "masked_frames/frame"))
        return layers, links


def _audio(files: ModelFiles) -> dict[str, Any]:
    front_end = preprocessor_config(files)
    front_end.only("feature_size", 1)
    samples = {"features": "raw", "sample_rate": front_end.size("sampling_rate", 16000), "peak_normalization": False}
    return samples | {"standardize": front_end.flag("do_normalize", True)}


def _convolutions(files: ModelFiles) -> tuple[Layers, list[Link]]:
    """Return the layers from "data" to "features", and their links."""
    config = files.config
    defaults = {"conv_dim": (512,) * 7, "conv_kernel": (10, 3, 3, 3, 3, 2, 2), "conv_stride": (5, 2, 2, 2, 2, 2, 2)}
    sizes = [config.get(option, Sequence[int], default) for option, default in defaults.items()]
    if len(set(map(len, sizes))) > 1:
        raise config.error("conv_dim", 'needs as many entries as "conv_kernel" and "conv_stride". Restore the file.')
    by_frame = config.choice("feat_extract_norm", {"group": False, "layer": True}, "group")
    # The group norm has a group for each channel.
    norm = {"class": "layer_norm"} if by_frame else {"class": "norm", "axis": "T"}
    activation = {"class": "activation", "activation": config.activation("feat_extract_activation", "gelu")}
    bias, layers, links, top = config.flag("conv_bias", False), Layers(), list[Link](), "data"
    for index, (width, kernel, stride) in enumerate(zip(*sizes, strict=True)):
        module, name = f"wav2vec2.feature_extractor.conv_layers.{index}", f"features{index + 1}"
        window = {"filter_size": (kernel,), "strides": stride, "padding": "valid"}
        layers[f"{name}_conv"] = {"class": "conv", **window, "n_out": width, "with_bias": bias, "from": top}
        links += weight_map.conv(f"{module}.conv", top := f"{name}_conv", bias=bias)
        if by_frame or index == 0:
            layers[f"{name}_norm"] = {**norm, "epsilon": 1e-5, "from": top}
            links += weight_map.norm(f"{module}.layer_norm", top := f"{name}_norm")
        layers[name], top = {**activation, "from": top}, name
    return layers | {"features": {"class": "copy", "from": top}}, links


def _encoder(files: ModelFiles, spec: BlockSpec) -> tuple[Layers, list[Link]]:
    """Return the layers from "masked" to "encoder". Its one norm follows pre-norm blocks, and precedes others."""
    config, depth, conv = (
        files.config,
        files.config.size("num_hidden_layers", 12),
        "wav2vec2.encoder.pos_conv_embed.conv",
    )
    layers = {
        "positions": {
            "class": "conv_positional_encoding",
            "size": config.size("num_conv_pos_embeddings", 128),
            "groups": config.size("num_conv_pos_embedding_groups", 16),
            "activation": config.activation("feat_extract_activation", "gelu"),
            "from": "masked",
        },
        "encoder_norm": spec.norm_layer(f"encoder{depth}" if spec.pre_norm else "positions"),
        "encoder0": dropout_layer("positions" if spec.pre_norm else "encoder_norm", spec.dropout),
    }
    links = [
        Link([f"{conv}.weight_g"], ["positions/gain"], lambda x: [x.reshape(-1)], lambda x: [x.reshape(1, 1, -1)]),
        *weight_map.transposed(f"{conv}.weight_v", "positions/direction", (2, 1, 0)),
        *weight_map.same(f"{conv}.bias", "positions/bias"),
        *weight_map.norm("wav2vec2.encoder.layer_norm", "encoder_norm"),
    ]
    for index in range(depth):
        module, block = f"wav2vec2.encoder.layers.{index}", f"encoder{index + 1}"
        layers |= transformer_block(block, f"encoder{index}", spec)
        links += weight_map.for_block(weight_map.linear, module, block, _LINEARS)
        links += weight_map.for_block(weight_map.norm, module, block, _NORMS)
    return layers | {
        "encoder": {"class": "copy", "from": "encoder_norm" if spec.pre_norm else f"encoder{depth}"}
    }, links
