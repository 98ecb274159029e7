"""The CTC head on a speech encoder: the model's own with its characters, or a new one for those of the data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfengine.blocks.basic import Options, dropout_options
from tfengine.errors import CheckpointError, UserError
from tfengine.pretrained import weight_map
from tfengine.pretrained.family import Export
from tfengine.pretrained.files import CONFIG, ModelFiles
from tfengine.pretrained.model_config import ModelConfig
from tfengine.pretrained.weight_map import Link

_VOCAB, _TOKENIZER, _ADDED = "vocab.json", "tokenizer_config.json", "added_tokens.json"
_TOKENIZER_CLASS = "Wav2Vec2CTCTokenizer"


class CtcHead(NamedTuple):
    """The layer "output" on the layer "encoder", its links, and the "vocab" of its targets."""

    layer: Options
    links: list[Link]
    vocab: Any


def new_head(dropout: float) -> CtcHead:
    """Return a head for the characters of the training data."""
    return CtcHead(_output_layer(dropout), weight_map.new(weight_map.linear("lm_head", "output")), "characters")


def own_head(files: ModelFiles, dropout: float) -> CtcHead:
    """Return the model's own head. Its blank, the padding token, moves behind the other labels."""
    labels, blank = _read_labels(files)
    order = np.r_[np.delete(np.arange(len(labels)), blank), blank]
    back = np.argsort(order)
    links = [
        Link(["lm_head.weight"], ["output/W"], lambda x: [x[order].T], lambda x: [x.T[back]]),
        Link(["lm_head.bias"], ["output/b"], lambda x: [x[order]], lambda x: [x[back]]),
    ]
    return CtcHead(_output_layer(dropout), links, {"class": "CtcCharacters", "labels": [labels[i] for i in order[:-1]]})


def _output_layer(dropout: float) -> Options:
    loss = {"loss": "ctc", "loss_opts": {"beam_width": 1}, "target": "classes"}
    weights = {"forward_weights_init": "random_normal_initializer(stddev=0.02)"}
    return {"class": "softmax", **loss, **weights, **dropout_options(dropout), "from": "encoder"}


def _read_labels(files: ModelFiles) -> tuple[list[str], int]:
    """Return the text of each of the head's outputs, and the position of the blank."""
    tokenizer = ModelConfig(f"{files.name}: {_TOKENIZER}", files.json(_TOKENIZER))
    tokenizer.only("tokenizer_class", _TOKENIZER_CLASS)

    def token(option: str, default: str) -> str:
        value = tokenizer.values.get(option) or default
        return str(value.get("content") if isinstance(value, Mapping) else value)

    files.require(_VOCAB, remedy="Save its tokenizer into the same folder, or train a new head.")
    added = tokenizer.get("added_tokens_decoder", Mapping[str, Mapping[str, Any]], {})
    ids = {str(entry.get("content")): int(index) for index, entry in added.items() if index.isdigit()}
    ids |= files.json(_ADDED) | files.json(_VOCAB)
    size, blank = files.config.size("vocab_size", 32), ids.get(token("pad_token", "<pad>"))
    if not all(type(index) is int for index in ids.values()) or blank not in range(size):
        raise CheckpointError(
            f"{files.name}: {_VOCAB} is not one table of tokens that has the padding token, CTC's blank. "
            "Restore it, or train a new head."
        )
    names = {index: name.lower() if tokenizer.flag("do_lower_case", False) else name for name, index in ids.items()}
    names[ids.get(token("word_delimiter_token", "|"), -1)] = " "
    return [names.get(index, f"<unused id {index}>") for index in range(size)], int(blank or 0)


def export_new_head(export: Export) -> None:
    """Add a tokenizer for a new head's labels to an export, with the blank as its padding token."""
    vocabulary = export.vocabularies["classes"]
    labels, unknown = list(vocabulary.labels), vocabulary.unknown_label_id
    if vocabulary.join(labels) != "".join(labels):
        raise UserError("Transformers' CTC tokenizer has only characters. Train on those, or choose another --format.")
    if "|" in labels:
        raise UserError('Transformers reads the label "|" as a space. Train without it, or choose another --format.')
    tokens = [*("|" if label == " " else label for label in labels), "<pad>"]
    special = {"pad_token": "<pad>", "unk_token": "<unk>" if unknown is None else labels[unknown]}
    unused = {"bos_token": None, "eos_token": None, "clean_up_tokenization_spaces": False}
    export.json_files[_VOCAB] = {token: index for index, token in enumerate(tokens)}
    export.json_files[_TOKENIZER] = {"tokenizer_class": _TOKENIZER_CLASS, **special, **unused}
    export.json_files[_ADDED] = export.json_files["special_tokens_map.json"] = {}
    ids = {"pad_token_id": len(labels), "bos_token_id": None, "eos_token_id": None}
    export.json_files[CONFIG] |= {"vocab_size": len(tokens), **ids}
