"""Run the training steps of `tfengine profile`, and write their trace."""

import functools
import json
import os
from typing import Any

from tfengine.commands.output_file import write_text
from tfengine.commands.profile.measurement import measure_steps
from tfengine.commands.profile.report import summarize, trace_events
from tfengine.config.overrides import with_task
from tfengine.errors import UserError
from tfengine.runner.tasks import run_task
from tfengine.runtime.signals import StopRequest


def profile(path: str, overrides: dict[str, str], *, steps: int, trace_path: str, debug: bool) -> dict[str, Any]:
    """Time `steps` training steps, write their trace to `trace_path`, and return the report."""
    _check_trace_path(trace_path)
    overrides = with_task(overrides, "profile", "train")
    task = functools.partial(measure_steps, steps=steps)
    with StopRequest() as stop:
        measurement = run_task(path, overrides, stop, debug=debug, command="profile", task=task)
    write_text(trace_path, json.dumps(trace_events(measurement)))
    return summarize(measurement) | {"trace": trace_path}


def _check_trace_path(path: str) -> None:
    """Refuse to replace anything but an earlier trace or an empty file."""
    if os.path.isfile(path):
        with open(path, "rb") as file:
            start = file.read(64)
        if not start or b'"traceEvents"' in start:
            return
    if os.path.lexists(path):
        raise UserError(f"{path}: exists, and is no trace. Choose another --trace.")
