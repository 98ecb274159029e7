"""The heads on an encoder of tokens: a vector for the text, a class for the text, or a tag for each word."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfengine.blocks.basic import Layers, dropout_options, linear
from tfengine.data.corpora.vocabularies.built import Recipe
from tfengine.errors import CheckpointError, OptionError
from tfengine.pretrained import weight_map
from tfengine.pretrained.family import Blueprint, Export, Family
from tfengine.pretrained.files import CONFIG, ModelFiles
from tfengine.pretrained.model_config import ModelConfig
from tfengine.pretrained.tokenizer_files import tokenizer_vocab
from tfengine.pretrained.weight_map import Link

_CLASS_ENDINGS = {"embedding": "Model", "classifier": "ForSequenceClassification", "tagger": "ForTokenClassification"}
"""By task, how the names of Transformers' classes end."""
_NEW_WEIGHTS = {"forward_weights_init": "random_normal_initializer(stddev=0.02)"}
_FIRST_TOKEN = {"class": "gather", "axis": "T", "position": 0, "from": "encoder"}


@dataclass(frozen=True, kw_only=True)
class HeadNames:
    """How one type of model names and builds its heads."""

    class_name: str
    """The start of the names of Transformers' classes, such as "Bert"."""
    pooler: str
    """The module between the first token's vector and a classifier's last matrix."""
    pooler_activation: str
    classifier: str
    """The module of that last matrix."""


@dataclass(frozen=True, kw_only=True)
class TextEncoder(Family):
    """A family whose models turn tokens into vectors."""

    tasks = tuple(_CLASS_ENDINGS)

    new_head: bool = False
    """Whether a head that the model has for the task is replaced by one for the labels of the training data."""
    truncate: bool = False
    """Whether a text that is too long for the model loses its end. Otherwise it is an error."""

    def with_head(
        self,
        files: ModelFiles,
        encoder: Layers,
        links: list[Link],
        names: HeadNames,
        *,
        width: int,
        positions: int,
        dropout: float,
        prefix: str,
        **fields: Any,
    ) -> Blueprint:
        """Return the blueprint for layers that lead from "data" to "encoder". `fields` are more of its fields."""
        own_task = _own_task(files.config)
        task = self.task or own_task
        if self.truncate and task == "tagger":
            raise OptionError("truncate", "would leave words without tags. Remove it, and split long texts.")
        if self.new_head and task == "embedding":
            raise OptionError("new_head", 'needs the "task" of the head: "classifier" or "tagger".')
        tokens = tokenizer_vocab(files, max_tokens=positions, truncate=self.truncate, by_word=task == "tagger")
        columns: dict[str, dict[str, Any]] = {"data": {"vocab": tokens}}
        labels = _own_labels(files.config) if task == own_task != "embedding" and not self.new_head else None
        output = {"class": "softmax", "loss": "ce", "target": "classes", **_NEW_WEIGHTS, **dropout_options(dropout)}
        head_links = weight_map.linear(names.classifier if task == "classifier" else "classifier", "output")
        head_links = head_links if labels else weight_map.new(head_links)
        if task == "embedding":
            head, head_links = _pooling(files), []
        elif task == "classifier":
            pooler = linear("first", width, activation=names.pooler_activation, **_NEW_WEIGHTS)
            head = {"first": dict(_FIRST_TOKEN), "pooler": pooler, "output": {**output, "from": "pooler"}}
            pooler_links = weight_map.linear(names.pooler, "pooler")
            head_links += pooler_links if labels else weight_map.optional(pooler_links)
            columns["classes"] = {"vocab": Recipe(build="labels").with_labels(labels) if labels else "labels"}
        else:
            words = {"class": "gather", "axis": "T", "position": "data:word_starts", "from": "encoder"}
            head = {"words": words, "output": {**output, "from": "words"}}
            starts = {"class": "WordStarts", "tokenizer": tokens}
            columns["word_starts"] = {"vocab": starts, "available_for_inference": True}
            columns["classes"] = {"vocab": {"labels": labels, "unknown_label": None} if labels else "words"}
        return Blueprint(
            task=task,
            network=encoder | head,
            columns=columns,
            same_column={"word_starts": "data"} if task == "tagger" else {},
            architecture=names.class_name + _CLASS_ENDINGS[task],
            links=links + head_links,
            kept=[f"{prefix}pooler.dense.{part}" for part in ("weight", "bias") if task == "embedding"],
            prefix=prefix,
            **fields,
        )

    def prepare_export(self, files: ModelFiles, blueprint: Blueprint, export: Export) -> None:
        config = export.json_files[CONFIG]
        for option in ("id2label", "label2id", "num_labels", "_num_labels", "problem_type", "finetuning_task"):
            config.pop(option, None)
        if blueprint.task == "embedding":
            export.json_files.update({name: found for name in _SENTENCE_FILES if (found := files.any_json(name))})
            return
        labels = export.vocabularies["classes"].labels
        config |= {"id2label": dict(enumerate(labels)), "label2id": {label: i for i, label in enumerate(labels)}}
        if blueprint.task == "tagger" and type(export.vocabularies["data"].backend.decoder).__name__ == "ByteLevel":
            export.json_files.setdefault("tokenizer_config.json", {})["add_prefix_space"] = True  # as in training


_MODULES, _POOLING = "modules.json", "1_Pooling/config.json"
_SENTENCE_FILES = (_MODULES, _POOLING, "sentence_bert_config.json")
"""The files in which Sentence Transformers describes how a model makes one vector of a text."""


def _own_task(config: ModelConfig) -> str:
    """Return the task of the model's own head, or "embedding" if it has none of the supported ones."""
    name = "".join(config.get("architectures", list[str], [])[:1])
    return next((task for task, ending in _CLASS_ENDINGS.items() if name.endswith(ending)), "embedding")


def _own_labels(config: ModelConfig) -> list[str]:
    config.only("problem_type", "single_label_classification")
    names = config.get("id2label", Mapping[str, str], {"0": "LABEL_0", "1": "LABEL_1"})
    labels = [names.get(str(index), "") for index in range(len(names))]
    if len(labels) < 2 or len(set(labels) - {""}) < len(labels):
        raise config.error("id2label", "needs two labels or more, with a name of its own for each. Train a new head.")
    return labels


def _pooling(files: ModelFiles) -> Layers:
    """Return the layers from "encoder" to one vector: as the model's files say, or else the mean over all tokens."""
    modules = files.any_json(_MODULES) or []
    steps = [str(module.get("type") if isinstance(module, dict) else module).rpartition(".")[2] for module in modules]
    if others := [step for step in steps if step not in ("Transformer", "Pooling", "Normalize")]:
        raise CheckpointError(f'{files.name}: {_MODULES} has the unsupported module "{others[0]}". Use another model.')
    options = files.json(_POOLING) if modules else {}
    modes = [name.removeprefix("pooling_mode_") for name, value in options.items() if value is True]
    modes = [mode for mode in modes if mode != "include_prompt"]
    mode = str(options.get("pooling_mode") or " and ".join(modes) or "mean")
    mean = {"class": "reduce", "mode": "mean", "axis": "T", "from": "encoder"}
    layers: Layers = {"mean": mean, "mean_tokens": mean, "cls": _FIRST_TOKEN, "cls_token": _FIRST_TOKEN}
    if mode not in layers:
        raise CheckpointError(f'{files.name}: {_POOLING} has the unsupported pooling "{mode}". Use another model.')
    if "Normalize" not in steps:
        return {"output": dict(layers[mode])}
    return {
        "pooled": dict(layers[mode]),
        "output": {"class": "eval", "eval": "tf.math.l2_normalize(source(0), -1)", "from": "pooled"},
    }
