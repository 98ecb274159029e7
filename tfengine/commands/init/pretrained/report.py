"""Report what `tfengine init --from` has chosen, as text or as a dict for JSON."""

import math
import shlex
from typing import Any

from tfengine.commands.init.pretrained.config_text import ConfigPlan
from tfengine.commands.init.pretrained.task_setup import TrainingData
from tfengine.commands.init.report import closing_lines


def format_report(plan: ConfigPlan, config_path: str) -> str:
    """Return the model, the chosen columns, the numbers of rows, and the command to run next."""
    model, path = plan.model, shlex.quote(config_path)
    revision = f" at {model.revision[:7]}" if model.revision else ""
    head = ", with a new head" if any(link.is_new for link in model.blueprint.links) else ""
    lines = [
        f"model   {model.files.name}{revision}: {_num_parameters(plan):,} parameters",
        f"task    {model.task}{head}",
    ]
    if not plan.data:
        return "\n".join([*lines, f"wrote {config_path}. Next: {plan.setup.example.format(config=path)}"])
    lines += [_column_line(plan, plan.data, key) for key in plan.data.names]
    return "\n".join(lines + closing_lines(plan.data.summary, config_path))


def report_fields(plan: ConfigPlan, config_path: str) -> dict[str, Any]:
    model = plan.model
    fields = {
        "config": config_path,
        "model": model.files.name,
        "revision": model.revision,
        "task": model.task,
        "parameters": _num_parameters(plan),
    }
    if not plan.data:
        return fields
    summary = plan.data.summary
    return fields | {
        "format": summary.format,
        "columns": {key: {"column": name, **plan.data.changes.get(key, {})} for key, name in plan.data.names.items()},
        "unused_columns": summary.unused_columns,
        "header": summary.layout.get("header"),
        "sizes": {"classes": len(plan.data.labels)},
        "rows": {"train": summary.num_train, "dev": summary.num_dev},
    }


def _column_line(plan: ConfigPlan, data: TrainingData, key: str) -> str:
    lengths, start = data.lengths[key], f'{"input" if key == "data" else "target":<8}"{data.names[key]}": '
    if key == "classes" and plan.setup.target_units == "labels":
        return f"{start}{len(data.labels)} classes"
    unit = "frames" if key == "data" and plan.setup.reads_audio else "tokens"
    if key == "classes" and plan.setup.target_units == "words":
        unit = f"tags, {len(data.labels)} labels"
    is_cut = plan.options.get("truncate") and key == next(iter(data.names))
    return f"{start}{lengths.min()} to {lengths.max()} {unit}" + (". Longer texts lose their ends" if is_cut else "")


def _num_parameters(plan: ConfigPlan) -> int:
    return sum(map(math.prod, plan.model.weights.shapes.values()))
