"""Detect what kind of file `tfengine inspect` was given, and inspect it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import h5py

from tfengine.commands.arguments import check_dataset_name, is_config, refuse_arguments
from tfengine.commands.inspect.checkpoints import CheckpointReport, find_checkpoint, inspect_checkpoint
from tfengine.commands.inspect.data_warnings import collect_warnings
from tfengine.commands.inspect.datasets import DatasetReport, inspect_dataset
from tfengine.commands.inspect.ranks import shares_of_dataset, shares_of_training
from tfengine.data import HDFDataset
from tfengine.data.io.shards import HDF_ENDINGS, files_in, is_pattern
from tfengine.errors import ConfigError, UserError
from tfengine.runner.opening import open_config
from tfengine.runtime.feeding import training_limits
from tfengine.runtime.job import Job

DEFAULT_SAMPLES = 3
HDF_BATCH_SIZE = 5000


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """The flags that apply to datasets. None stands for a flag that was not given."""

    samples: int | None
    limit: int | None
    batch_size: int | None
    num_ranks: int | None
    for_pytorch: bool = False

    @property
    def ranks_of(self) -> str:
        return "pytorch" if self.for_pytorch else "train"

    @property
    def num_samples(self) -> int:
        return DEFAULT_SAMPLES if self.samples is None else self.samples


def inspect_path(
    path: str, overrides: Mapping[str, str], dataset_names: Sequence[str] | None, options: DataOptions
) -> CheckpointReport | list[DatasetReport]:
    """Return the report on a checkpoint, or a report for each dataset of an HDF file or a config."""
    if options.for_pytorch and not options.num_ranks:
        raise UserError("--pytorch shows what its ranks get. Add --nproc N.")
    data_flags = {
        "--samples": options.samples,
        "--limit": options.limit,
        "--batch-size": options.batch_size,
        "--nproc": options.num_ranks,
    }
    config_flags = {"--dataset": dataset_names, "++KEY": overrides}
    checkpoint = find_checkpoint(path)
    if checkpoint:
        refuse_arguments(path, "a checkpoint", {**data_flags, **config_flags})
        return inspect_checkpoint(checkpoint)
    has_shards = is_pattern(path) or (os.path.isdir(path) and files_in(path, HDF_ENDINGS))
    if not has_shards and not os.path.isfile(path):
        raise UserError(f"{path}: there is no such file or checkpoint. Name a config, an HDF file or a checkpoint.")
    if has_shards or h5py.is_hdf5(path) or path.lower().endswith(HDF_ENDINGS):
        refuse_arguments(path, "an HDF file", config_flags)
        return [_inspect_hdf(path, options)]
    if is_config(path):
        return _inspect_config(path, overrides, dataset_names, options)
    raise UserError(f"{path}: this kind of file needs a config (.py, .config) to be read. tfengine init writes one.")


def _inspect_hdf(path: str, options: DataOptions) -> DatasetReport:
    batching = {"batch_size": options.batch_size or HDF_BATCH_SIZE}
    with collect_warnings() as warnings:
        dataset = HDFDataset([path], name=path)
        report = inspect_dataset(dataset, batching=batching, samples=options.num_samples, limit=options.limit)
        if options.num_ranks:
            ranks = shares_of_dataset(dataset, batching, options.num_ranks, for_pytorch=options.for_pytorch)
            report = replace(report, ranks=ranks, ranks_of=options.ranks_of)
    return replace(report, warnings=warnings)


def _inspect_config(
    path: str, overrides: Mapping[str, str], names: Sequence[str] | None, options: DataOptions
) -> list[DatasetReport]:
    """Inspect the named datasets of a config (default: all), with the batching that training would use."""
    command = "inspect --nproc" if options.num_ranks else "inspect"
    with open_config(path, overrides) as opened, opened.job(opened.read_settings(command)) as job:
        data = job.settings.data
        names = names or list(data.dataset_names())
        if not names:
            raise ConfigError('has no datasets. Set the key "train", "dev" or "eval".')
        for name in names:
            check_dataset_name(job.settings, name)
        if options.num_ranks and "train" not in names:
            raise ConfigError('--nproc shows how ranks share the dataset "train", which is not inspected. Remove it.')
        return [_inspect_named(job, name, options) for name in names]


def _inspect_named(job: Job, name: str, options: DataOptions) -> DatasetReport:
    data = job.settings.data
    batching: dict[str, Any] = {"batch_size": options.batch_size or data.batch_size}
    if data.max_seqs > 0:
        batching["max_seqs"] = data.max_seqs
    if name == "train":
        batching |= training_limits(data)
    with collect_warnings() as warnings:
        report = inspect_dataset(
            job.datasets.for_reading(name, name, has_targets=True),
            batching=batching,
            chunking=data.chunking if name == "train" or data.chunk_eval else None,
            samples=options.num_samples,
            limit=options.limit,
        )
        if name == "train" and options.num_ranks:
            ranks = shares_of_training(job, options.batch_size, options.num_ranks, for_pytorch=options.for_pytorch)
            report = replace(report, ranks=ranks, ranks_of=options.ranks_of)
    return replace(report, warnings=warnings)
