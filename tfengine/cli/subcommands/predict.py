"""Print a model's result for each file or text on the command line."""

import argparse
import json
from typing import TYPE_CHECKING, Any

from tfengine.cli.arguments import add_config
from tfengine.cli.printing import show, strict_json
from tfengine.errors import UserError
from tfengine.tables import escape_controls

if TYPE_CHECKING:
    from tfengine.runtime.job import Job


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a recording, a text or a .npy file; for a network with several inputs, a JSON object by key",
    )
    parser.add_argument("--json", action="store_true", help="print a JSON object on each line, with the scores")


def run(options: argparse.Namespace) -> int:
    from tfengine.inference.predictor import InferenceModel, predict_each
    from tfengine.progress import Progress
    from tfengine.runner.run import run_for_output

    lines: list[str] = []

    def predict(job: "Job") -> None:
        engine = InferenceModel(job)
        has_several = len(engine.head.keys) > 1 and engine.head.kind != "language model"
        items = [_as_dict(text) if has_several else text for text in options.inputs]
        with Progress("predict", unit="inputs") as progress:
            for text, details in zip(options.inputs, predict_each(engine, items), strict=True):
                lines.append(
                    strict_json({"input": text, **details}, indent=None)
                    if options.json
                    else _as_line(text, details["result"])
                )
                progress.update(len(lines) / len(items), len(lines), None)

    run_for_output(options.config, options.overrides, options.command, predict)
    show("\n".join(lines))
    return 0


def _as_dict(text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip().startswith("{") else text
    except ValueError as error:
        raise UserError(f"{text}: is no JSON object ({error}). Put double quotes around keys and strings.") from None


def _as_line(text: str, result: Any) -> str:
    if not isinstance(result, str):
        result = f"{result:.4f}" if isinstance(result, float) else strict_json(result, indent=None)
    return "\t".join(escape_controls(" ".join(part.replace("\t", " ").splitlines())) for part in (text, result))
