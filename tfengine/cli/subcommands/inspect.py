"""`tfengine inspect`."""

import argparse
import dataclasses
import os
from typing import Any

import h5py

from tfengine.cli.arguments import add_json, count, is_config, positive
from tfengine.cli.printing import show, strict_json
from tfengine.commands.inspect.checkpoints import find_checkpoint, inspect_checkpoint
from tfengine.commands.inspect.datasets import DatasetReport, inspect_dataset
from tfengine.commands.inspect.report import checkpoint_text, datasets_text
from tfengine.data import HDFDataset
from tfengine.errors import ConfigError, UserError
from tfengine.runner.reading import opened, refuse_unused
from tfengine.runtime.feeding import training_limits
from tfengine.tables import escape_controls

_SAMPLES, _HDF_BATCH_SIZE = 3, 5000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        metavar="PATH",
        help="a config (.py, .config), an HDF file, a checkpoint, or a model's prefix or folder for its newest",
    )
    parser.add_argument("--dataset", action="append", metavar="NAME", help="only this dataset of the config")
    parser.add_argument("--samples", type=count, metavar="N", help=f"show N sequences (default: {_SAMPLES})")
    parser.add_argument("--limit", type=positive, metavar="N", help="read only the first N sequences of each dataset")
    parser.add_argument(
        "--batch-size",
        type=positive,
        metavar="N",
        help=f"for the padding; by default the config's, or {_HDF_BATCH_SIZE}",
    )
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    path = options.path
    for_data = {"--samples": options.samples, "--limit": options.limit, "--batch-size": options.batch_size}
    for_configs = {"--dataset": options.dataset, "++KEY": options.overrides}
    if prefix := find_checkpoint(path):
        refuse_unused(path, "a checkpoint", for_data | for_configs)
        report = inspect_checkpoint(prefix)
        show(strict_json(dataclasses.asdict(report)) if options.json else escape_controls(checkpoint_text(report)))
        return 0
    if not os.path.isfile(path):
        raise UserError(f"{path}: there is no such file or checkpoint. Name a config, an HDF file or a checkpoint.")
    extent = {"samples": _SAMPLES if options.samples is None else options.samples, "limit": options.limit}
    if h5py.is_hdf5(path) or path.lower().endswith((".hdf", ".hdf5", ".h5")):
        refuse_unused(path, "an HDF file", for_configs)
        batching = {"batch_size": options.batch_size or _HDF_BATCH_SIZE}
        reports = [inspect_dataset(HDFDataset([path], name=path), batching=batching, **extent)]
    elif is_config(path):
        reports = _of_config(options, extent)
    else:
        raise UserError(f"{path}: only a config (.py, .config) says how to read this. tfengine init writes one.")
    show(
        strict_json({"datasets": list(map(dataclasses.asdict, reports))})
        if options.json
        else escape_controls(datasets_text(reports))
    )
    return 0


def _of_config(options: argparse.Namespace, extent: dict[str, Any]) -> list[DatasetReport]:
    with opened(options.path, options.overrides, "inspect") as config:
        data, reports = config.settings.data, []
        if not (names := [config.checked_name(name) for name in options.dataset or data.dataset_names()]):
            raise ConfigError('has no datasets. Set the key "train", "dev" or "eval".')
        for name in names:
            batching: dict[str, Any] = {"batch_size": options.batch_size or data.batch_size}
            batching |= {"max_seqs": data.max_seqs} if data.max_seqs > 0 else {}
            batching |= training_limits(data) if name == "train" else {}
            chunking = data.chunking if name == "train" or data.chunk_eval else None
            dataset = config.datasets.for_reading(name, name, has_targets=True)
            reports.append(inspect_dataset(dataset, batching=batching, chunking=chunking, **extent))
        return reports
