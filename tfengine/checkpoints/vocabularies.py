"""Keep the vocabularies that manifests build beside the model, so that its labels never change their numbers."""

import dataclasses
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence

from tfengine.checkpoints.names import NUMBERING, Start, list_checkpoints
from tfengine.config.keys.settings import CheckpointSettings
from tfengine.data.base.labels import FINE_TUNE
from tfengine.data.corpora.vocabularies.built import BuiltVocabulary, Recipe
from tfengine.data.io.file_content import read_text
from tfengine.errors import CheckpointError
from tfengine.files import atomic_path
from tfengine.options import parse_options

Vocabularies = Mapping[str, BuiltVocabulary]
_VERSION = 1


def vocabulary_path(model: str) -> str:
    return f"{model}.vocabularies.json"


def vocabulary_path_of(prefix: str) -> str:
    return vocabulary_path(re.sub(NUMBERING + "$", "", prefix))


def write_vocabularies(path: str, vocabularies: Vocabularies) -> None:
    entries = {key: {**dataclasses.asdict(v.recipe), "labels": v.labels} for key, v in vocabularies.items()}
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps({"version": _VERSION, "vocabularies": entries}, indent=1) + "\n", "ascii")


def read_vocabularies(path: str, source: str = "") -> Vocabularies:
    text, vocabularies = read_text(path), {}
    try:
        content = json.loads(text)
        if (version := content["version"]) == _VERSION:
            for key, entry in content["vocabularies"].items():
                labels = entry.pop("labels")
                vocabularies[key] = parse_options(Recipe, entry).with_labels(labels, source)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CheckpointError(f"{path}: is damaged ({error}). Restore it from a copy of the model.") from None
    if version != _VERSION:
        raise CheckpointError(f"{path}: has the version {version!r}, not {_VERSION}. Install a newer tfengine.")
    return vocabularies


def find_vocabularies(
    settings: CheckpointSettings, start: Start, build: Callable[[], Vocabularies], *, training: bool
) -> Vocabularies:
    """Those of the checkpoint that is loaded or of the run's others. They are built only for a new model."""
    own = settings.model if list_checkpoints(settings.model) else ""
    model = start.prefix if start.prefix == settings.model else re.sub(NUMBERING + "$", "", start.prefix or "")
    if not (model := model or own):
        return build()
    if os.path.exists(path := vocabulary_path(model)):
        return read_vocabularies(path, f"{start.prefix or model}. {FINE_TUNE}" if training else "")
    if training and model != own:
        return build()  # whether the loaded variables fit these labels shows once there is a network
    raise CheckpointError(
        f'{path}: is missing, so the labels of {start.prefix or model} are unknown. Restore it, or name a "vocab_file".'
    )


def preloaded_vocabulary(key: str, recipe: Recipe, labels: Sequence[str], prefix: str) -> BuiltVocabulary:
    """For a key whose variables come from the checkpoint `prefix`, where they stand for `labels`."""
    remedy = f'To build one for "{key}", leave its layers out with "ignore_params_prefixes".'
    stored = read_vocabularies(path).values() if os.path.exists(path := vocabulary_path_of(prefix)) else ()
    recipes = [vocabulary.recipe for vocabulary in stored if vocabulary.labels == list(labels)]
    if (recipes and recipe not in recipes) or {recipe.eos_label, recipe.unknown_label} - {None, *labels}:
        raise CheckpointError(f'{prefix}: was trained with another "vocab" for "{key}". Use that one. {remedy}')
    return recipe.with_labels(labels, f"{prefix}, with the preloaded variables. {remedy}")


def keep_vocabularies(model: str, vocabularies: Vocabularies) -> None:
    path = vocabulary_path(model)
    if not (list_checkpoints(model) and os.path.exists(path)):
        write_vocabularies(path, vocabularies)
    elif _labels(read_vocabularies(path)) != _labels(vocabularies):
        raise CheckpointError(f'{path}: has other labels than the checkpoint to start from. Choose a new "model".')


def _labels(vocabularies: Vocabularies) -> dict[str, list[str]]:
    return {key: vocabulary.labels for key, vocabulary in vocabularies.items()}
