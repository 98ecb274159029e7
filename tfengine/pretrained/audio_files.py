"""Describe a speech model's front end as the "audio" of a manifest's column, and check it before an export."""

import dataclasses
from typing import Any

from tfengine.data.corpora.audio.options import AUGMENTATION_OPTIONS, AudioOptions
from tfengine.errors import UserError
from tfengine.pretrained.family import Blueprint, Export
from tfengine.pretrained.files import ModelFiles
from tfengine.pretrained.model_config import ModelConfig

_PREPROCESSOR = "preprocessor_config.json"
_PROCESSOR = "processor_config.json"


def preprocessor_config(files: ModelFiles) -> ModelConfig:
    """Return the options of the model's feature extractor. Transformers 5 saves them within those of its processor."""
    if files.find(_PREPROCESSOR):
        return ModelConfig(f"{files.name}: {_PREPROCESSOR}", files.json(_PREPROCESSOR))
    files.require(_PREPROCESSOR, _PROCESSOR, remedy="Save its feature extractor into the same folder.")
    processor = ModelConfig(f"{files.name}: {_PROCESSOR}", files.json(_PROCESSOR))
    return ModelConfig(processor.location, processor.get("feature_extractor", dict[str, Any]))


def check_front_end(blueprint: Blueprint, export: Export) -> None:
    """Raise if the config has changed the model's front end, since Transformers would still use the original."""
    own, used = AudioOptions(**blueprint.columns["data"]["audio"]), export.features.get("data")
    for name in (field.name for field in dataclasses.fields(own) if field.name not in AUGMENTATION_OPTIONS):
        expected = getattr(own, name)
        is_only_a_limit = name == "max_duration" and not own.pad
        if used and not is_only_a_limit and (getattr(used.options, name) or None) != (expected or None):
            raise UserError(
                f'the "audio" option "{name}" is not {expected!r}, so Transformers would compute other features. '
                "Restore it, or choose another --format."
            )
