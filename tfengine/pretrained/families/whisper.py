"""Whisper, multilingual or English."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, final

from tfengine.blocks.attention_blocks import (
    BlockSpec,
    dropout_layer,
    encoder_projections,
    token_decoder,
    transformer_block,
)
from tfengine.blocks.basic import Layers, linear
from tfengine.config.keys.pretrained import AlignmentHeads
from tfengine.errors import OptionError, UserError, suggest
from tfengine.options import check_range
from tfengine.pretrained import weight_map
from tfengine.pretrained.audio_files import check_front_end, preprocessor_config
from tfengine.pretrained.family import Blueprint, Export, Family
from tfengine.pretrained.files import ModelFiles
from tfengine.pretrained.model_config import ModelConfig
from tfengine.pretrained.tokenizer_files import end_labels, target_vocab
from tfengine.pretrained.weight_map import Link

_GENERATION = "generation_config.json"
_WRITTEN_WITHOUT_SPACES = ("bo", "ja", "km", "lo", "my", "th", "yue", "zh")
"""The languages whose transcripts do not begin with a space."""


class _Prompt(NamedTuple):
    """What the decoder is told before the text."""

    language: str | None
    """None if the model detects it."""
    task: str
    labels: list[int | list[int]]
    """The "prefix" of the search."""
    text: str
    """The same tokens, as the start of a target's text."""


@final
@dataclass(frozen=True, kw_only=True)
class Whisper(Family):
    """An encoder of log-mel features, and a decoder whose first tokens give the language and the task."""

    model_types = ("whisper",)
    tasks = ("transcribe", "translate")

    language: str | None = None
    """The code of the spoken language. Without one, the model detects it, and cannot be trained."""
    pad: bool = True
    """Whether recordings are padded to the 30 seconds that the model was trained on."""
    beam_size: int = 1
    max_length: int | None = None
    """The most tokens that a search gives, by default all that the decoder has positions for."""

    def build(self, files: ModelFiles) -> Blueprint:
        check_range(self, "beam_size", "max_length", least=1)
        config, generation = files.config, _generation_config(files)
        config.only("scale_embedding", False)
        prompt, ends = self._prompt(generation), end_labels(files, 50256)
        positions, is_tied = config.size("max_target_positions", 448), config.flag("tie_word_embeddings", True)
        network, links = self._encoder(files)

        spec = self._block_spec(files, "decoder")
        step = {
            "embedding": linear("prev:output", spec.width, with_bias=False),
            "decoder_positions": {"class": "positional_embedding", "num_positions": positions, "from": "embedding"},
        }
        blocks, block_links = _stack("decoder", config.size("decoder_layers", 4), spec, "readout")
        links += weight_map.embedding("model.decoder.embed_tokens", "embedding") + block_links
        for number in range(1, config.size("decoder_layers", 4) + 1):
            network |= encoder_projections(f"decoder{number}", "encoder", spec)
        timestamps = range(generation.get("no_timestamps_token_id", int) + 1, config.size("vocab_size"))
        network |= token_decoder(
            step | blocks,
            start_label=generation.get("decoder_start_token_id", int, config.values.get("decoder_start_token_id")),
            end_labels=ends,
            max_length=min(len(prompt.labels) + (self.max_length or positions), positions - 1),
            tied_to="embedding" if is_tied else None,
            beam_size=self.beam_size,
            choice={
                "prefix": prompt.labels,
                "suppress": [*generation.get("suppress_tokens", Sequence[int], ()), *timestamps],
                "suppress_first": list(generation.get("begin_suppress_tokens", Sequence[int], ())),
            },
        )
        if not prompt.language:  # the targets lack the prompt, so training on them would spoil the model
            for option in ("loss", "loss_opts"):
                del network["output_beam"]["unit"]["prob"][option]
        vocab = target_vocab(files, ends[0], text_prefix=prompt.text, max_tokens=positions)
        return Blueprint(
            task=prompt.task,
            network=network,
            columns={"data": {"audio": self._audio(files)}, "classes": {"vocab": vocab}},
            architecture="WhisperForConditionalGeneration",
            links=links if is_tied else links + weight_map.embedding("proj_out", "prob"),
            prefix="model.",
            copies={"proj_out.weight": "model.decoder.embed_tokens.weight"} if is_tied else {},
            alignment_heads=_alignment_heads(config, generation),
        )

    def prepare_export(self, files: ModelFiles, blueprint: Blueprint, export: Export) -> None:
        if not self.pad:
            raise UserError(
                "Transformers runs Whisper only on padded recordings, so its results would differ. Load the model with "
                "pad=True, and check it with `tfengine eval`. If it has got worse, train it with padding."
            )
        check_front_end(blueprint, export)
        generation = _generation_config(files)
        prompt, values = self._prompt(generation), dict(generation.values)
        if "lang_to_id" in values:
            values |= {"language": prompt.language, "task": prompt.task, "forced_decoder_ids": None}
        export.json_files[_GENERATION] = values | {"num_beams": self.beam_size, "return_timestamps": False}

    def _prompt(self, generation: ModelConfig) -> _Prompt:
        """Return the prompt for the options. Where they are not set, the model's own choices apply."""
        last = generation.get("no_timestamps_token_id", int)
        tokens = generation.get("lang_to_id", Mapping[str, int], {}) if generation.flag("is_multilingual", True) else {}
        if not tokens:
            if self.language not in (None, "en") or self.task == "translate":
                option = "task" if self.task == "translate" else "language"
                raise OptionError(option, "the model only transcribes English. Choose a multilingual one.")
            return _Prompt("en", "transcribe", [last], "<|notimestamps|> ")
        languages = {token.strip("<|>"): label for token, label in tokens.items()}
        tasks = generation.get("task_to_id", Mapping[str, int])
        forced = [pair[-1] for pair in generation.get("forced_decoder_ids", Sequence[Sequence[int | None]], ()) if pair]

        def own_choice(option: str, labels: Mapping[str, int]) -> str | None:
            forced_name = next((name for name, label in labels.items() if label in forced), "")
            return generation.get(option, str, forced_name).strip("<|>") or None

        language = self.language or own_choice("language", languages)
        task = self.task or own_choice("task", tasks) or "transcribe"
        if task not in tasks:
            raise generation.error("task_to_id", f'lacks "{task}". Choose another task.')
        if language is None:
            return _Prompt(None, task, [sorted(languages.values()), tasks[task], last], "")
        if language not in languages:
            found = f'"{language}"' if self.language else f'{_GENERATION} has "{language}", which'
            hint = suggest(language, languages, most=len(languages))
            raise OptionError("language", f'{found} is no code such as "fr". Give one. {hint}')
        space = "" if language in _WRITTEN_WITHOUT_SPACES and task == "transcribe" else " "
        text = f"<|{language}|><|{task}|><|notimestamps|>{space}"
        return _Prompt(language, task, [languages[language], tasks[task], last], text)

    def _audio(self, files: ModelFiles) -> dict[str, Any]:
        """Return the options of the features. The encoder has a position for every second frame."""
        config, front_end = files.config, preprocessor_config(files)
        for option, value in {"sampling_rate": 16000, "n_fft": 400, "hop_length": 160, "padding_value": 0}.items():
            front_end.only(option, value)
        front_end.only("padding_side", "right")
        front_end.only("feature_size", bands := config.size("num_mel_bins", 80))
        front_end.only("chunk_length", seconds := config.size("max_source_positions", 1500) / 50)
        front_end.refuse("dither", "it adds random noise")
        features = {"features": "whisper_log_mel", "num_feature_filters": bands, "sample_rate": 16000}
        return features | {"peak_normalization": False, "max_duration": seconds, "pad": self.pad}

    def _block_spec(self, files: ModelFiles, stack: str) -> BlockSpec:
        return BlockSpec(
            width=files.config.size("d_model", 384),
            heads=files.config.size(f"{stack}_attention_heads", 6),
            ff_width=files.config.size(f"{stack}_ffn_dim", 1536),
            activation=files.config.activation("activation_function", "gelu"),
            key_bias=False,
            dropout=self.rate(files, "dropout", 0.0),
            attention_dropout=self.rate(files, "attention_dropout", 0.0),
            ff_dropout=self.rate(files, "activation_dropout", 0.0),
        )

    def _encoder(self, files: ModelFiles) -> tuple[Layers, list[Link]]:
        """Return the layers from "data" to "encoder", and their links."""
        spec, positions = self._block_spec(files, "encoder"), files.config.size("max_source_positions", 1500)
        conv = {"class": "conv", "filter_size": (3,), "padding": 1, "with_bias": True, "activation": "gelu"}
        sinusoids = {"class": "positional_embedding", "num_positions": positions, "trainable": False}
        layers = {
            "conv1": {**conv, "n_out": spec.width, "from": "data"},
            "conv2": {**conv, "n_out": spec.width, "strides": 2, "from": "conv1"},
            "encoder_positions": {**sinusoids, "from": "conv2"},
        }
        blocks, links = _stack("encoder", files.config.size("encoder_layers", 4), spec, "encoder")
        for name in ("conv1", "conv2"):
            links += weight_map.conv(f"model.encoder.{name}", name)
        return layers | blocks, links


def _generation_config(files: ModelFiles) -> ModelConfig:
    files.require(_GENERATION, remedy="Copy it from the Whisper model that this one was trained from.")
    return ModelConfig(f"{files.name}: {_GENERATION}", files.json(_GENERATION))


def _alignment_heads(config: ModelConfig, generation: ModelConfig) -> AlignmentHeads:
    """Return the heads that the model lists, or else all in the decoder's upper half."""
    depth, count = config.size("decoder_layers", 4), config.size("decoder_attention_heads", 6)
    listed = generation.get("alignment_heads", Sequence[Sequence[int]], ())
    by_block: dict[int, list[int]] = {block: [] for block in range(depth // 2, depth)}
    # A distilled model may still list the heads of its teacher.
    if listed and all(len(pair) == 2 and 0 <= pair[0] < depth and 0 <= pair[1] < count for pair in listed):
        by_block = {block: [head for other, head in listed if other == block] for block, _ in listed}
    return AlignmentHeads(
        heads={f"output_beam/decoder{block + 1}_cross_heads": heads for block, heads in by_block.items()},
        encoder="encoder",
        probabilities="output_beam/prob",
        silence_label=generation.get("no_timestamps_token_id", int) - 1,
    )


def _stack(name: str, depth: int, spec: BlockSpec, output: str) -> tuple[Layers, list[Link]]:
    """Return the layers of the "encoder" or the "decoder", from "<name>_positions" to `output`, and their links."""
    is_decoder = name == "decoder"
    branches = {"self_attn": "self", **({"encoder_attn": "cross"} if is_decoder else {})}
    layers = {f"{name}0": dropout_layer(f"{name}_positions", spec.dropout)}
    links = weight_map.embedding(f"model.{name}.embed_positions", f"{name}_positions")
    for index in range(depth):
        module, block = f"model.{name}.layers.{index}", f"{name}{index + 1}"
        layers |= transformer_block(block, f"{name}{index}", spec, causal=is_decoder, attends_to_encoder=is_decoder)
        for part, branch in branches.items():
            with_bias = {"q_proj": "query", "v_proj": "value", "out_proj": "out"}
            links += weight_map.for_block(weight_map.linear, f"{module}.{part}", f"{block}_{branch}", with_bias)
            links += weight_map.linear(f"{module}.{part}.k_proj", f"{block}_{branch}_key", bias=False)
            links += weight_map.norm(f"{module}.{part}_layer_norm", f"{block}_{branch}_norm")
        links += weight_map.for_block(weight_map.linear, module, block, {"fc1": "ff_wide", "fc2": "ff_out"})
        links += weight_map.norm(f"{module}.final_layer_norm", f"{block}_ff_norm")
    layers[f"{name}_norm"] = spec.norm_layer(f"{name}{depth}")
    layers[output] = {"class": "copy", "from": f"{name}_norm"}
    return layers, links + weight_map.norm(f"model.{name}.layer_norm", f"{name}_norm")
