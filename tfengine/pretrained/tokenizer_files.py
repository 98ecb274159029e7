"""Describe a model's tokenizer, as the "vocab" of a manifest's column."""

from collections.abc import Sequence
from typing import Any

from tfengine.pretrained.files import ModelFiles
from tfengine.pretrained.model_config import ModelConfig

_WORD_PIECE_CLASSES = ("BertTokenizer", "BertTokenizerFast", "DistilBertTokenizer", "DistilBertTokenizerFast")


def tokenizer_vocab(files: ModelFiles, **options: Any) -> dict[str, Any]:
    """Return the dict of a `Tokenizer` with these further options. It has a label for each row of the embedding."""
    remedy = "Save its tokenizer again with Transformers, which writes that file."
    path = files.require("tokenizer.json", "vocab.txt", remedy=remedy)
    vocab = {"class": "Tokenizer", "tokenizer_file": path, "num_labels": files.config.size("vocab_size")}
    config = ModelConfig(f"{files.name}: tokenizer_config.json", files.json("tokenizer_config.json"))
    if config.flag("clean_up_tokenization_spaces", False):
        vocab["clean_up_spaces"] = True
    if path.endswith(".txt"):
        vocab["lowercase"] = config.flag("do_lower_case", True)
        config.choice("tokenizer_class", dict.fromkeys(_WORD_PIECE_CLASSES), _WORD_PIECE_CLASSES[0])
        config.only("strip_accents", vocab["lowercase"])
        config.only("tokenize_chinese_chars", True)
        config.refuse("never_split", "the model has no tokenizer.json")
    return vocab | options


def target_vocab(files: ModelFiles, end_label: int, **options: Any) -> dict[str, Any]:
    """Return the dict of a `Tokenizer` for a decoder's targets: the text's own tokens, and then `end_label`."""
    return tokenizer_vocab(files, add_special_tokens=False, eos_label=end_label, seq_postfix=[end_label], **options)


def end_labels(files: ModelFiles, default: int) -> list[int]:
    """Return the labels that end a generated text. Training appends the first."""
    generation = ModelConfig(f"{files.name}: generation_config.json", files.json("generation_config.json"))
    found: list[int] = []
    for config in (files.config, generation):
        ids = config.get("eos_token_id", int | Sequence[int], ())
        found += [ids] if isinstance(ids, int) else ids
    return list(dict.fromkeys(found)) or [default]
