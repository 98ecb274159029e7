"""The metadata of an export, for a program that has neither the config nor tfengine."""

import dataclasses
from typing import Any

from tfengine import __version__
from tfengine.data.corpora.audio.features import AudioFeatures
from tfengine.data.corpora.audio.options import AUGMENTATION_OPTIONS
from tfengine.data.corpora.vocabularies.built import BuiltVocabulary
from tfengine.data.corpora.vocabularies.tokenizer import Tokenizer
from tfengine.inference.decoding import loop_end_labels, search_detokenizer
from tfengine.inference.inference_model import InferenceModel


def describe(trained: InferenceModel) -> dict[str, Any]:
    """Return the export's metadata as JSON values: its kind, its vocabularies, and its options for text and audio."""
    head, inputs = trained.head, trained.inputs
    keys = dict.fromkeys([*head.keys, head.target])
    features = {key: raw.features for key, raw in inputs.raw.items() if key in keys and raw.features}
    vocabularies = {key: inputs.vocabularies[key] for key in keys if key in inputs.vocabularies}
    search = head.search_plan or head.plan
    return {
        "version": 1,
        "tfengine": __version__,
        "kind": head.kind,
        "epoch": trained.start.epoch,
        "target": head.target,
        "blank": (head.plan.nodes[head.path].output.dim or 0) - 1 if head.kind == "ctc" else None,
        "end_labels": sorted(loop_end_labels(search)),
        "prefix_length": len(search_detokenizer(search, head.target, None).prefix),
        "vocabularies": {key: one.labels for key, one in vocabularies.items()},
        "text": {key: one.recipe.options() for key, one in vocabularies.items() if isinstance(one, BuiltVocabulary)},
        "tokenizers": {key: _tokenizer(one) for key, one in vocabularies.items() if isinstance(one, Tokenizer)},
        "audio": {key: _audio_options(one) for key, one in features.items()},
    }


def _tokenizer(vocabulary: Tokenizer) -> dict[str, Any]:
    """Return a pretrained tokenizer as the text of its tokenizer.json, with the options that encoding needs."""
    options = ("text_prefix", "add_special_tokens", "by_word", "max_tokens")
    return {"json": vocabulary.backend.to_str(), **{name: getattr(vocabulary, name) for name in options}}


def _audio_options(features: AudioFeatures) -> dict[str, Any]:
    """Return the feature options as JSON values, with the normalisation statistics and without augmentation."""
    options = {field.name: getattr(features.options, field.name) for field in dataclasses.fields(features.options)}
    statistics = {"norm_mean": features.mean, "norm_std_dev": features.deviation}
    options |= {name: value.tolist() for name, value in statistics.items() if value is not None}
    options["num_feature_filters"] = features.options.num_filters
    return {
        name: "a Python function" if callable(value) else value
        for name, value in options.items()
        if value is not None and name not in AUGMENTATION_OPTIONS
    }
