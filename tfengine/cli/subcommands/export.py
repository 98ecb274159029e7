"""Arguments and output of `tfengine export`."""

import argparse
import os
from typing import Any

from tfengine.cli.arguments import add_config, add_json, add_output, add_overwrite
from tfengine.cli.printing import log_to_stderr, show, strict_json
from tfengine.commands.export import FORMATS, export_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "--format",
        choices=FORMATS,
        type=lambda name: name.lower().replace("_", "").replace("-", ""),
        help="the file format (default: by the extension of --output, or else savedmodel)",
    )
    add_output(parser, 'where to write (default: a folder "export" beside the checkpoint)')
    parser.add_argument(
        "--from-features", action="store_true", help="for ONNX: leave out the audio front end, and take features"
    )
    add_overwrite(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    with log_to_stderr():
        report = export_model(
            options.config,
            options.overrides,
            format_name=options.format,
            output=options.output,
            overwrite=options.overwrite,
            from_features=options.from_features,
        )
    show(strict_json(report) if options.json else _as_text(report))
    return 0


def _as_text(report: dict[str, Any]) -> str:
    batches = [", ".join(f"{key} {shape}" for key, shape in batch.items()) for batch in report["compared_on"]]
    shapes = " and on ".join(batches)
    path = os.path.join(report["path"], str(report["version"])) if report["version"] else report["path"]
    return (
        f"equal to the engine within {report['largest_difference']:.1e}, on {shapes}\n"
        f"wrote {path} ({report['format']}, {report['bytes'] / 1e6:,.2f} MB)"
    )
