"""`tfengine export`: choose the format, and export the config's trained model on the CPU."""

import functools
from pathlib import Path
from typing import Any

from tfengine.errors import UserError

_FORMAT_OF_SUFFIX = {".onnx": "onnx", ".safetensors": "safetensors"}
FORMATS = ["savedmodel", *_FORMAT_OF_SUFFIX.values(), "huggingface"]


def export_model(
    path: str,
    overrides: dict[str, str],
    *,
    format_name: str | None,
    output: str | None,
    overwrite: bool,
    from_features: bool,
) -> dict[str, Any]:
    """Export the model, and return the report of the comparison with the engine."""
    format_of_output = _FORMAT_OF_SUFFIX.get(Path(output or "").suffix.lower())
    format_name = format_name or format_of_output or "savedmodel"
    if format_of_output not in (None, format_name):
        raise UserError(f"--format {format_name} contradicts the file extension of {output}. Change one of them.")
    if from_features and format_name != "onnx":
        raise UserError(f"--from-features is for ONNX, not for {format_name}. Remove it, or pass --format onnx.")
    # A GPU rounds the inputs of a float32 matmul to 10 bits, so a correct export could fail its comparison.
    overrides = {"device": "cpu", **overrides}
    if overrides["device"] != "cpu":
        raise UserError(f"export runs on the CPU. Remove ++device {overrides['device']}.")
    # Imported here, so that --help does not wait for the engine.
    from tfengine.export.exporter import export
    from tfengine.runner.jobs import run_inference_command

    task = functools.partial(
        export, format_name=format_name, output=output, overwrite=overwrite, from_features=from_features
    )
    return run_inference_command(path, overrides, "export", task)
