"""Detect what kind of file `tfengine inspect` was given, and inspect it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import h5py

from tfengine.commands.arguments import check_dataset_name, is_config, refuse_arguments
from tfengine.commands.inspect.checkpoints import CheckpointReport, find_checkpoint, inspect_checkpoint
from tfengine.commands.inspect.datasets import DatasetReport, inspect_dataset
from tfengine.data import HDFDataset
from tfengine.errors import ConfigError, UserError
from tfengine.runner.opening import open_config
from tfengine.runtime.feeding import training_limits

DEFAULT_SAMPLES = 3
HDF_BATCH_SIZE = 5000


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """The flags that apply to datasets. None stands for a flag that was not given."""

    samples: int | None
    limit: int | None
    batch_size: int | None

    @property
    def num_samples(self) -> int:
        return DEFAULT_SAMPLES if self.samples is None else self.samples


def inspect_path(
    path: str, overrides: Mapping[str, str], dataset_names: Sequence[str] | None, options: DataOptions
) -> CheckpointReport | list[DatasetReport]:
    """Return the report on a checkpoint, or a report for each dataset of an HDF file or a config."""
    data_flags = {"--samples": options.samples, "--limit": options.limit, "--batch-size": options.batch_size}
    config_flags = {"--dataset": dataset_names, "++KEY": overrides}
    checkpoint = find_checkpoint(path)
    if checkpoint:
        refuse_arguments(path, "a checkpoint", {**data_flags, **config_flags})
        return inspect_checkpoint(checkpoint)
    if not os.path.isfile(path):
        raise UserError(f"{path}: there is no such file or checkpoint. Name a config, an HDF file or a checkpoint.")
    if h5py.is_hdf5(path) or path.lower().endswith((".hdf", ".hdf5", ".h5")):
        refuse_arguments(path, "an HDF file", config_flags)
        dataset = HDFDataset([path], name=path)
        batching = {"batch_size": options.batch_size or HDF_BATCH_SIZE}
        return [inspect_dataset(dataset, batching=batching, samples=options.num_samples, limit=options.limit)]
    if is_config(path):
        return _inspect_config(path, overrides, dataset_names, options)
    raise UserError(f"{path}: this kind of file needs a config (.py, .config) to be read. tfengine init writes one.")


def _inspect_config(
    path: str, overrides: Mapping[str, str], names: Sequence[str] | None, options: DataOptions
) -> list[DatasetReport]:
    """Inspect the named datasets of a config (default: all), with the batching that training would use."""
    with open_config(path, overrides) as opened, opened.job(opened.read_settings("inspect")) as job:
        data = job.settings.data
        names = names or list(data.dataset_names())
        if not names:
            raise ConfigError('has no datasets. Set the key "train", "dev" or "eval".')
        for name in names:
            check_dataset_name(job.settings, name)
        reports = []
        for name in names:
            batching: dict[str, Any] = {"batch_size": options.batch_size or data.batch_size}
            if data.max_seqs > 0:
                batching["max_seqs"] = data.max_seqs
            if name == "train":
                batching |= training_limits(data)
            report = inspect_dataset(
                job.datasets.for_reading(name, name, has_targets=True),
                batching=batching,
                chunking=data.chunking if name == "train" or data.chunk_eval else None,
                samples=options.num_samples,
                limit=options.limit,
            )
            reports.append(report)
        return reports
