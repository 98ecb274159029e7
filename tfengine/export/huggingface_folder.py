"""Export a fine-tuned model as a folder in Hugging Face's format, which Transformers loads."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfengine.checkpoints.weights.safetensors import Safetensors
from tfengine.config.fingerprint import describe_changes
from tfengine.errors import UserError
from tfengine.export.comparison import Comparison
from tfengine.extras import import_extra
from tfengine.inference.inference_model import InferenceModel
from tfengine.pretrained import PretrainedModel
from tfengine.pretrained.family import Export
from tfengine.pretrained.files import CONFIG
from tfengine.pretrained.mapped_weights import MappedWeights
from tfengine.runtime.changed_layers import changes_from
from tfengine.runtime.model import Model
from tfengine.runtime.weights.base_model import open_checkpoint
from tfengine.tensor.tensor import Arrays

_WEIGHTS = "model.safetensors"
_JSON_FILES = (
    *(CONFIG, "generation_config.json", "preprocessor_config.json", "processor_config.json", "normalizer.json"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.json"),
)
"""The model's files that its family may change."""
_COPIED_FILES = (
    *("tokenizer.json", "vocab.txt", "merges.txt", "chat_template.jinja"),
    *("spiece.model", "sentencepiece.bpe.model", "tokenizer.model"),
)
OWN_NAMES = frozenset(
    [_WEIGHTS, *_JSON_FILES, *_COPIED_FILES, "modules.json", "sentence_bert_config.json", "1_Pooling"]
)
"""What an earlier export may hold."""


def library() -> Any:
    return import_extra("safetensors.numpy", "pretrained", "the format huggingface")


def check_job(trained: InferenceModel, path: Path) -> None:
    """Raise unless the network is a pretrained model's, and `path` is not that model's own folder."""
    model = _pretrained_model(trained)
    if model.files.folder and path.exists() and os.path.samefile(model.files.folder, path):
        raise UserError(f"{path}: holds the model that the config starts from. Choose another --output.")
    changes = changes_from(model.network(), trained.job, trained.head.plan)
    if changes.paths:
        lines = [
            f"the network differs from that of {model.files.name}, so Transformers would compute something else:",
            *describe_changes(changes.before, changes.now, changes.paths, 2),
            "Undo that, or choose another --format.",
        ]
        raise UserError("\n  ".join(lines))


def write(trained: InferenceModel, path: Path) -> None:
    """Write the weights in float32, the model's description with the new head's labels, and its tokenizer."""
    model, inputs = _pretrained_model(trained), trained.inputs
    files = model.files
    json_files = {name: content for name in _JSON_FILES if (content := files.json(name))}
    config = json_files[CONFIG]
    for outdated in ("_name_or_path", "torch_dtype"):
        config.pop(outdated, None)
    config |= {"architectures": [model.blueprint.architecture], "dtype": "float32"}
    features = {key: raw.features for key, raw in inputs.raw.items() if raw.features}
    export = Export(vocabularies=inputs.vocabularies, features=features, json_files=json_files)
    model.family.prepare_export(files, model.blueprint, export)
    path.mkdir()
    for name in _COPIED_FILES:
        if source := files.find(name):
            shutil.copyfile(source, path / name)
    for name, content in json_files.items():
        (path / name).parent.mkdir(exist_ok=True)
        (path / name).write_text(json.dumps(content, indent=2) + "\n", "ascii")
    try:
        library().save_file(_stored_arrays(trained, model), path / _WEIGHTS, {"format": "pt"})
    except import_extra("safetensors", "pretrained").SafetensorError as error:
        raise OSError(str(error)) from None
    shutil.copymode(path / CONFIG, path / _WEIGHTS)  # the library makes it readable for its owner alone


def check(trained: InferenceModel, path: Path, comparison: Comparison) -> None:
    """Load the written weights as those of a pretrained model, and compare the results."""
    blueprint, head = _pretrained_model(trained).blueprint, trained.head
    links = [replace(link, is_new=False) for link in blueprint.links]
    weights = MappedWeights(str(path), Safetensors(str(path / _WEIGHTS)), replace(blueprint, links=links))
    if lacking := sorted(head.plan.variables.keys() - weights.shapes.keys()):
        raise UserError(f'{blueprint.architecture} has no place for "{lacking[0]}". Choose another --format.')
    with Model(head.plan, trained.model.settings, trained.job.context, logs_device=False) as model:
        model.set_values(lambda: ({name: weights.read(name) for name in head.plan.variables}, 0))
        emitted = model.emit(training=False)
        with model.graph.as_default():
            fetches = head.emit(emitted)
        comparison.check(lambda batch: model.run(fetches, {**batch, "seq_tag": ["sample"]}, 0))


def _pretrained_model(trained: InferenceModel) -> PretrainedModel:
    model = trained.job.settings.checkpoints.pretrained_model
    if not isinstance(model, PretrainedModel):
        raise UserError('the format huggingface is for configs with a "pretrained_model". Choose another --format.')
    return model


def _stored_arrays(trained: InferenceModel, model: PretrainedModel) -> Arrays:
    """Return the weights under their stored names. Those that no prediction needs come from where they were loaded."""
    parameters, arrays = trained.model.parameters(), model.weights.kept_arrays() if model.blueprint.kept else {}
    prefix = trained.start.prefix
    checkpoint = open_checkpoint(prefix, trained.head.plan, trained.job.settings) if prefix else None

    def value_of(name: str) -> np.ndarray | None:
        if name in parameters:
            return parameters.pop(name)
        if checkpoint and name in checkpoint.shapes:
            return checkpoint.read(name)
        return model.weights.read(name) if name in model.variables and name in model.weights.shapes else None

    for link in model.blueprint.links:
        values = list(map(value_of, link.variables))
        if all(value is not None for value in values):
            arrays |= {
                name: np.array(x, np.float32, order="C")
                for name, x in zip(link.stored, link.write(*values), strict=True)
            }
        elif not link.is_optional:
            raise UserError(
                f'the network lacks "{link.variables[0]}", which the format needs. Choose another --format.'
            )
    return arrays
