"""Write a trained model in a format that other programs read."""

import argparse
import functools
from pathlib import Path
from typing import Any

from tfengine.cli.arguments import add_config, add_json, add_output, add_overwrite
from tfengine.cli.printing import show, strict_json
from tfengine.errors import UserError

_ENDINGS = {".onnx": "onnx", ".safetensors": "safetensors"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "--format",
        choices=["savedmodel", *_ENDINGS.values()],
        type=lambda name: name.lower().replace("_", "").replace("-", ""),
        help="by default what the ending of --output says, or else savedmodel",
    )
    add_output(parser, 'by default in a folder "export" beside the checkpoint')
    add_overwrite(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    by_ending = _ENDINGS.get(Path(options.output or "").suffix.lower())
    chosen = options.format or by_ending or "savedmodel"
    if by_ending not in (None, chosen):
        raise UserError(f"--format {chosen} contradicts the ending of {options.output}. Change one of them.")
    # A GPU rounds the factors of a float32 product to 10 bits, so a right export could fail its comparison.
    overrides = {"device": "cpu", **options.overrides}
    if overrides["device"] != "cpu":
        raise UserError(f"export runs on the CPU. Remove ++device {overrides['device']}.")
    from tfengine.export.exporter import export
    from tfengine.runner.run import run_for_output

    task = functools.partial(export, format_name=chosen, output=options.output, overwrite=options.overwrite)
    report = run_for_output(options.config, overrides, options.command, task)
    show(strict_json(report) if options.json else _as_text(report))
    return 0


def _as_text(report: dict[str, Any]) -> str:
    shapes = " and on ".join(", ".join(f"{key} {shape}" for key, shape in one.items()) for one in report["compared_on"])
    return (
        f"equal to the engine within {report['largest_difference']:.1e}, on {shapes}\n"
        f"wrote {report['path']} ({report['format']}, {report['bytes'] / 1e6:,.2f} MB)"
    )
