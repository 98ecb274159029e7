"""`tfengine generate`: continue a prompt with a trained model."""

import functools
from collections.abc import Mapping
from typing import Any

from tfengine.errors import OptionError, UserError
from tfengine.inference.generation import GenerationOptions, Generator
from tfengine.inference.inference_model import InferenceModel
from tfengine.options import option_types
from tfengine.runner.jobs import run_inference_command
from tfengine.runtime.job import Job


def generate(path: str, overrides: dict[str, str], prompt: str, flags: Mapping[str, Any]) -> list[str]:
    """Return the generated texts. `flags` has the fields of `GenerationOptions`."""
    if flags["seed"] is not None and "random_seed" in overrides:
        raise UserError("--seed replaces ++random_seed. Remove one of the two.")
    try:
        options = GenerationOptions(**flags)
        return run_inference_command(path, overrides, "generate", functools.partial(_generate, prompt, options))
    except OptionError as error:
        if error.option not in option_types(GenerationOptions):
            raise
        raise UserError(f"--{error.option.replace('_', '-')}: {error.problem}") from None


def _generate(prompt: str, options: GenerationOptions, job: Job) -> list[str]:
    model = InferenceModel(job, predicts=False)
    try:
        return list(Generator(model).generate(prompt, options))
    finally:
        model.close()
