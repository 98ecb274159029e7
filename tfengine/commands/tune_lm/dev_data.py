"""Open the data that the weights are tuned on."""

import os
from collections.abc import Mapping
from typing import Any

from tfengine.commands.init.columns import choose_columns
from tfengine.data import Dataset
from tfengine.data.corpora.formats import with_likely_format
from tfengine.data.corpora.manifest.survey import survey
from tfengine.data.corpora.manifest.tables import TableOptions
from tfengine.data.corpora.specs import class_name
from tfengine.errors import ConfigError, UserError, suggest
from tfengine.inference.raw_inputs import dataset_specs
from tfengine.runtime.job import Job


def open_dev_data(job: Job, given: str) -> Dataset:
    """Open one of the config's datasets by its name, or a manifest by its path."""
    names = job.settings.data.dataset_names()
    if given in names:
        return job.datasets.for_measuring(given)
    if not os.path.exists(given):
        hint = suggest(given, names) if names else "Name a manifest with --data FILE."
        raise ConfigError(f'has no dataset "{given}", and there is no such file. {hint}')
    options = with_likely_format(given, TableOptions())
    spec = {"class": "ManifestDataset", "path": given, **options.layout()}
    return job.datasets.for_measuring(spec | {"columns": _columns(job, given, options)})


def _columns(job: Job, path: str, options: TableOptions) -> Mapping[str, Any]:
    """Return the columns of the config's manifests or, for a pretrained model without data, those found in the file."""
    specs = dataset_specs(job.settings).values()
    for spec in specs:
        if isinstance(spec, Mapping) and class_name(spec) == "ManifestDataset":
            return spec["columns"]
    if specs or not (model := job.settings.checkpoints.pretrained_model):
        raise UserError(f'--data {path}: the config reads no manifest. Add the data as "dev" or to "eval_datasets".')
    try:
        found = choose_columns("ctc", survey(path, options, [], "--data"), None, None, {})
    except UserError as error:
        raise UserError(f'{str(error).partition(" Name it")[0]} Add the data to the config as "dev".') from None
    columns = model.dataset_without_data()["columns"]
    return {key: {**column, "column": found[key]["column"]} for key, column in columns.items() if key in found}
