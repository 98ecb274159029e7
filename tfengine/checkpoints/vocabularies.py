"""Store the vocabularies that manifests build beside the model, so that its label ids never change."""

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
_VERSION = 2  # version 1 had fewer options in a recipe
_READABLE = (1, 2)


def vocabulary_path(model: str) -> str:
    """Return the path of the file in which a model's vocabularies are stored.

    :param model: The config's ``model`` key, such as ``"out/model"``, without an epoch number.
    :return: ``<model>.vocabularies.json``. The file exists only if the training has built a vocabulary from a manifest.
    """
    return f"{model}.vocabularies.json"


def vocabulary_path_of(prefix: str) -> str:
    """Return the path of the vocabularies file for a checkpoint such as `out/model.003`."""
    return vocabulary_path(re.sub(NUMBERING + "$", "", prefix))


def write_vocabularies(path: str, vocabularies: Vocabularies) -> None:
    entries = {key: {**v.recipe.options(), "labels": v.labels} for key, v in vocabularies.items()}
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps({"version": _VERSION, "vocabularies": entries}, indent=1) + "\n", "ascii")


def read_vocabularies(path: str, source: str = "") -> Vocabularies:
    """Read the vocabularies that a training has built from its manifests.

    :param path: The file, as :func:`vocabulary_path` names it.
    :param source: What to name as the origin of the labels, in the error for a text with an unknown symbol.
    :return: A vocabulary for each data key. Its ``labels`` are the label names in the order of their ids,
        ``get_seq(text)`` gives the ids of a text, and ``decode(ids)`` gives the text.
    :raises tfengine.errors.UserError: If the file is missing or damaged, or comes from a newer tfengine.
    """
    text, vocabularies = read_text(path), {}
    try:
        content = json.loads(text)
        if (version := content["version"]) in _READABLE:
            for key, entry in content["vocabularies"].items():
                labels = entry.pop("labels")
                vocabularies[key] = parse_options(Recipe, entry).with_labels(labels, source)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CheckpointError(f"{path}: is damaged ({error}). Restore it from a copy of the model.") from None
    if version not in _READABLE:
        raise CheckpointError(f"{path}: has the version {version!r}, not {_VERSION}. Install a newer tfengine.")
    return vocabularies


def find_vocabularies(
    settings: CheckpointSettings, start: Start, build: Callable[[], Vocabularies], *, training: bool
) -> Vocabularies:
    """Return the vocabularies of the checkpoint `start`, or else the run's own. Call `build` only for a new model."""
    own = settings.model if list_checkpoints(settings.model) else ""
    model = start.prefix if start.prefix == settings.model else re.sub(NUMBERING + "$", "", start.prefix or "")
    model = model or own
    if not model:
        return build()
    if os.path.exists(path := vocabulary_path(model)):
        return read_vocabularies(path, f"{start.prefix or model}. {FINE_TUNE}" if training else "")
    if training and model != own:
        return build()  # whether the loaded variables fit these labels shows once there is a network
    raise CheckpointError(
        f'{path}: is missing, so the labels of {start.prefix or model} are unknown. Restore it, or name a "vocab_file".'
    )


def preloaded_vocabulary(key: str, recipe: Recipe, labels: Sequence[str], prefix: str) -> BuiltVocabulary:
    """Return the vocabulary of a key whose variables are preloaded from `prefix`, where they stand for `labels`."""
    remedy = f'To build one for "{key}", leave its layers out with "ignore_params_prefixes".'
    stored = read_vocabularies(path).values() if os.path.exists(path := vocabulary_path_of(prefix)) else ()
    recipes = [vocabulary.recipe for vocabulary in stored if vocabulary.labels == list(labels)]
    if (recipes and recipe not in recipes) or {recipe.eos_label, recipe.unknown_label} - {None, *labels}:
        raise CheckpointError(f'{prefix}: was trained with another "vocab" for "{key}". Use that one. {remedy}')
    return recipe.with_labels(labels, f"{prefix}, with the preloaded variables. {remedy}")


def keep_vocabularies(model: str, vocabularies: Vocabularies) -> None:
    """Write the vocabularies of a new model. For a model with checkpoints, raise if the stored ones differ."""
    path = vocabulary_path(model)
    if not (list_checkpoints(model) and os.path.exists(path)):
        write_vocabularies(path, vocabularies)
    elif _labels(read_vocabularies(path)) != _labels(vocabularies):
        raise CheckpointError(f'{path}: has other labels than the checkpoint to start from. Choose a new "model".')


def _labels(vocabularies: Vocabularies) -> dict[str, list[str]]:
    return {key: vocabulary.labels for key, vocabulary in vocabularies.items()}
