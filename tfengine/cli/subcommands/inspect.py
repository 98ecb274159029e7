"""Arguments and output of `tfengine inspect`."""

import argparse
import dataclasses

from tfengine.cli.arguments import add_json, count, positive
from tfengine.cli.printing import log_to_stderr, show, strict_json
from tfengine.commands.inspect.checkpoints import CheckpointReport
from tfengine.commands.inspect.command import DEFAULT_SAMPLES, HDF_BATCH_SIZE, DataOptions, inspect_path
from tfengine.commands.inspect.report import format_checkpoint, format_datasets
from tfengine.tables import escape_controls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        metavar="PATH",
        help="a config (.py, .config), HDF files, a checkpoint, or a model's prefix or folder (its newest)",
    )
    parser.add_argument("--dataset", action="append", metavar="NAME", help="inspect only this dataset; may be repeated")
    parser.add_argument("--samples", type=count, metavar="N", help=f"show N sequences (default: {DEFAULT_SAMPLES})")
    parser.add_argument("--limit", type=positive, metavar="N", help="read only the first N sequences of each dataset")
    parser.add_argument(
        "--batch-size",
        type=positive,
        metavar="N",
        help=f"the batch size for estimating padding (default: the config's, or {HDF_BATCH_SIZE})",
    )
    parser.add_argument(
        "--nproc", type=positive, metavar="N", help="show what each of N ranks gets of the training data"
    )
    parser.add_argument("--pytorch", action="store_true", help="with --nproc, show what the ranks of PyTorch get")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    data_options = DataOptions(
        samples=options.samples,
        limit=options.limit,
        batch_size=options.batch_size,
        num_ranks=options.nproc,
        for_pytorch=options.pytorch,
    )
    with log_to_stderr():
        report = inspect_path(options.path, options.overrides, options.dataset, data_options)
    if isinstance(report, CheckpointReport):
        show(strict_json(dataclasses.asdict(report)) if options.json else escape_controls(format_checkpoint(report)))
    elif options.json:
        show(strict_json({"datasets": [dataclasses.asdict(dataset) for dataset in report]}))
    else:
        show(escape_controls(format_datasets(report)))
    return 0
