"""Choose the task of a pretrained model, read the data as the model will, and write the config."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfengine import pretrained
from tfengine.commands.init.columns import Columns, Kind, choose_columns
from tfengine.commands.init.command import unused_model_prefix
from tfengine.commands.init.data_flags import DataFlags, read_table
from tfengine.commands.init.data_summary import DataSummary, open_dataset, summarize_data
from tfengine.commands.init.pretrained.config_text import ConfigPlan, config_text
from tfengine.commands.init.pretrained.speech_tasks import CtcSetup, TranscriptionSetup
from tfengine.commands.init.pretrained.task_setup import TaskSetup, TrainingData
from tfengine.commands.init.pretrained.text_tasks import (
    ClassifierSetup,
    EmbeddingSetup,
    LanguageModelSetup,
    Seq2SeqSetup,
    TaggerSetup,
)
from tfengine.commands.output_file import check_output, write_text
from tfengine.data.corpora.manifest.options import ManifestOptions
from tfengine.errors import DataError, UserError
from tfengine.pretrained import PretrainedModel
from tfengine.pretrained.files import ModelFiles
from tfengine.pretrained.model import family_of

SETUPS: list[TaskSetup] = [
    EmbeddingSetup(),
    ClassifierSetup(),
    TaggerSetup(),
    LanguageModelSetup(),
    Seq2SeqSetup(),
    TranscriptionSetup(),
    CtcSetup(),
]
_CONTENT_OPTIONS = ("column", "audio", "vocab", "dtype")
"""The options of a column that the model decides. The others name parts of recordings."""


@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    """What the user has said about the model."""

    name: str
    revision: str | None
    options: Mapping[str, Any]
    """For `pretrained.load`."""
    lora_rank: int | None


def write_pretrained_config(
    kind: Kind | None, flags: ModelFlags, data: DataFlags | None, output: str, *, overwrite: bool
) -> ConfigPlan:
    """Write a config to `output`: without `data` for prediction, and otherwise for fine-tuning."""
    inputs = data.files if data else []
    check_output(output, overwrite=overwrite, inputs=inputs)
    files, options = ModelFiles(flags.name, flags.revision), dict(flags.options)
    if kind:
        options = _options_for_kind(kind, files, options, has_data=bool(data))
    task = pretrained.load(files.name, files.revision, **options).task
    setup = next(setup for setup in SETUPS if task in setup.tasks)
    options = {"task": task, **setup.variables, **options}
    model = pretrained.load(files.name, files.revision, **options)
    setup.check(model, has_data=bool(data))
    if not data and any(link.is_new for link in model.blueprint.links):
        raise UserError(f'{files.name}: has no head for the task "{task}". Pass --data FILE to train one.')
    plan = ConfigPlan(model=model, setup=setup, options=options, lora_rank=flags.lora_rank)
    if data:
        plan = _with_data(plan, data, unused_model_prefix(output))
    _ = plan.model.weights  # a model whose weights do not fit gets no config
    text = config_text(plan)
    check_output(output, overwrite=overwrite, inputs=inputs)  # again, since reading may have taken minutes
    write_text(output, text)
    return plan


def _options_for_kind(kind: Kind, files: ModelFiles, options: dict[str, Any], *, has_data: bool) -> dict[str, Any]:
    """Return `options` with the task that KIND stands for. With data, KIND asks for a new head if there can be one."""
    family = family_of(files)
    setups = [setup for setup in SETUPS if set(setup.tasks) & set(family.tasks)]
    if not (chosen := next((setup for setup in setups if kind in setup.kinds), None)):
        kinds = " or ".join(setup.kinds[0] for setup in setups if setup.kinds)
        raise UserError(f'{files.name}: cannot become a "{kind}". Choose {kinds}, or leave KIND out.')
    if options.get("task", chosen.tasks[0]) not in chosen.tasks:
        raise UserError(f'--task {options["task"]} contradicts "{kind}". Keep one of them.')
    takes_new_head = has_data and any(field.name == "new_head" for field in dataclasses.fields(family))
    return {"task": chosen.tasks[0], **({"new_head": True} if takes_new_head else {}), **options}


def _with_data(plan: ConfigPlan, flags: DataFlags, model_prefix: str) -> ConfigPlan:
    """Return the plan with the data and the settings of the fine-tuning."""
    summary = _summarize(plan.setup, flags)
    try:
        data = _measure(plan.model, plan.setup, summary)
    except DataError as error:
        if not (plan.setup.may_truncate and "truncate=True" in str(error)) or "truncate" in plan.options:
            raise DataError(str(error).replace("set truncate=True", "pass --option truncate=True")) from None
        options = {**plan.options, "truncate": True}
        model = pretrained.load(plan.model.files.name, plan.model.revision, **options)
        plan = dataclasses.replace(plan, model=model, options=options)
        data = _measure(model, plan.setup, summary)
    training = plan.setup.training(plan.model, data)
    return dataclasses.replace(plan, data=data, training=training, model_prefix=model_prefix)


def _summarize(setup: TaskSetup, flags: DataFlags) -> DataSummary:
    """Choose the columns and the dev set as for a model from scratch, and check the rows."""
    kind = setup.kinds[0]
    table, target = read_table(kind, flags)
    chosen = choose_columns(kind, table, flags.input_column, target, flags.segment_columns)
    source = chosen["data"]
    if ("audio" if setup.reads_audio else "vocab") not in source:
        wanted = "recordings" if setup.reads_audio else "text"
        raise DataError(
            f'{table.path}: the model reads {wanted}, unlike "{source["column"]}". Name another with --input.'
        )
    columns: Columns = {
        "data": source if setup.reads_audio else _text(source, {"build": "words", "unknown_label": "<unk>"})
    }
    if "classes" in chosen:
        columns["classes"] = _text(chosen["classes"], setup.target_units)
    return summarize_data(kind, table, columns, flags.dev, flags.dev_target, shared_audio=flags.shared_audio)


def _text(column: Mapping[str, Any], vocab: Any) -> dict[str, Any]:
    return {"column": column["column"], "vocab": vocab}


def _measure(model: PretrainedModel, setup: TaskSetup, summary: DataSummary) -> TrainingData:
    """Read the training and the dev set with the model's own columns, so that rows which it cannot take show now."""
    names = {key: options["column"] for key, options in summary.columns.items()}
    if "data" not in model.blueprint.columns:  # a language model's text is its target
        names = {"classes": names["data"]}
    changes = setup.column_changes(model, summary)
    if parts := {name: value for name, value in summary.columns["data"].items() if name not in _CONTENT_OPTIONS}:
        changes["data"] = changes.get("data", {}) | parts
    columns = {key: options | changes.get(key, {}) for key, options in model.columns(**names).items()}
    train = open_dataset(**summary.train, columns=columns, **summary.layout)
    built = {key: train.vocabularies[key] for key in ManifestOptions(path="", columns=columns).recipes}
    open_dataset(**summary.dev, columns=columns, **summary.layout, vocabularies=built)
    lengths = train.corpus_lengths(np.arange(summary.num_train))
    return TrainingData(summary=summary, names=names, changes=changes, lengths=lengths, labels=train.labels["classes"])
