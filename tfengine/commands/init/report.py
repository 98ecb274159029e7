"""Report what `tfengine init` has found in the data, as text or as a dict for JSON."""

import json
import shlex
from typing import Any

from tfengine.commands.init.config_text import key_summary
from tfengine.commands.init.data_summary import DataSummary
from tfengine.data.corpora.formats import TABLE


def format_report(summary: DataSummary, config_path: str) -> str:
    """Return the chosen columns, the numbers of rows, and the command to run next."""
    lines = []
    if summary.format != TABLE:
        lines.append(f"format  {summary.format}")
    elif "header" in summary.layout:
        lines.append(f"{summary.train['path']} has no header, so its first line is data.")
    for key, column in summary.columns.items():
        role = {"data": "input", "classes": "target"}.get(key, "")
        audio = f"audio at {column['audio']['sample_rate']} Hz, " if "audio" in column else ""
        lines.append(f'{role:<8}"{column["column"]}": {audio}{key_summary(summary, key)}')
    if summary.part_columns:
        lines.append(f"parts   of the recordings, by {', '.join(map(json.dumps, summary.part_columns))}")
    return "\n".join(lines + closing_lines(summary, config_path))


def closing_lines(summary: DataSummary, config_path: str) -> list[str]:
    """Return the lines for the unused columns, the numbers of rows, and the command that trains."""
    lines = []
    if summary.unused_columns:
        lines.append("unused  " + ", ".join(f'"{name}"' for name in summary.unused_columns))
    origin = "held out" if "split" in summary.dev else f"from {summary.dev['path']}"
    lines.append(f"rows    {summary.num_train:,} to train on, {summary.num_dev:,} {origin} as dev")
    return [*lines, f"wrote {config_path}. Next: tfengine train {shlex.quote(config_path)}"]


def report_fields(summary: DataSummary, config_path: str) -> dict[str, Any]:
    return {
        "config": config_path,
        "format": summary.format,
        "columns": summary.columns,
        "unused_columns": summary.unused_columns,
        "header": summary.layout.get("header"),
        "sizes": summary.sizes,
        "rows": {"train": summary.num_train, "dev": summary.num_dev},
    }
