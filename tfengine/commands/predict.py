"""`tfengine predict`: run a trained model on the files or texts of the command line."""

import functools
import json
from collections.abc import Sequence
from typing import Any

from tfengine.errors import UserError
from tfengine.inference.inference_model import InferenceModel
from tfengine.inference.predictions import predict_each
from tfengine.progress import Progress
from tfengine.runner.jobs import run_inference_command
from tfengine.runtime.job import Job


def predict(path: str, overrides: dict[str, str], inputs: Sequence[str]) -> list[dict[str, Any]]:
    """Return a dict for each input, with `input`, `result` and the scores."""
    return run_inference_command(path, overrides, "predict", functools.partial(_predict, inputs=inputs))


def _predict(job: Job, inputs: Sequence[str]) -> list[dict[str, Any]]:
    model = InferenceModel(job)
    has_several_keys = len(model.head.keys) > 1 and model.head.kind != "language model"
    items = [_parse_json_object(text) for text in inputs] if has_several_keys else inputs
    results = []
    with Progress("predict", unit="inputs") as progress:
        for text, details in zip(inputs, predict_each(model, items), strict=True):
            results.append({"input": text, **details})
            progress.update(len(results) / len(inputs), len(results), None)
    return results


def _parse_json_object(text: str) -> Any:
    """Return the dict that `text` spells, or the text itself if it does not start with a brace."""
    if not text.lstrip().startswith("{"):
        return text
    try:
        return json.loads(text)
    except ValueError as error:
        raise UserError(f"{text}: is no JSON object ({error}). Put double quotes around keys and strings.") from None
