"""The file `<model>.metrics.jsonl`, which has one metric record per line."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tfengine.errors import UserError

METRICS = ".metrics.jsonl"
METRICS_FORMAT = 1


@dataclass(frozen=True)
class MetricRecord:
    """The metrics of a dataset at one point in a training. `figures` has the values, by name."""

    span: Literal["steps", "epoch"]
    """Whether the values cover the steps since the previous record, or a whole pass over the dataset."""
    dataset: str
    epoch: int
    step: int
    time: float
    figures: dict[str, float]

    def as_line(self) -> bytes:
        place = {key: value for key, value in vars(self).items() if key != "figures"}
        figures = {name: value if math.isfinite(value) else None for name, value in self.figures.items()}
        return json.dumps({"format": METRICS_FORMAT, **place, **figures}).encode() + b"\n"


def parse_line(line: bytes | str, place: str) -> MetricRecord:
    """Parse one line of the file. `place` is its file and line number, for errors."""
    try:
        entries = json.loads(line)
        if (version := entries.pop("format")) <= METRICS_FORMAT:
            span, dataset, epoch, step, time = map(entries.pop, ("span", "dataset", "epoch", "step", "time"))
            figures = {name: math.nan if value is None else float(value) for name, value in entries.items()}
            if span not in ("steps", "epoch"):
                raise ValueError(span)
            return MetricRecord(span, str(dataset), int(epoch), int(step), float(time), figures)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise UserError(f"{place}: is not a metric record. Repair or remove the line.") from None
    raise UserError(f"{place}: has format {version}, from a newer tfengine. Upgrade tfengine.")


def read_metrics(path: str | Path) -> list[MetricRecord]:
    """Read all records. An incomplete last line is skipped, since a training may be writing it."""
    raw = Path(path).read_bytes()
    text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    lines = text.splitlines()
    if lines and not text.endswith(("\n", "\r")) and not text.rstrip().endswith("}"):
        lines.pop()
    return [parse_line(line, f"{path}:{number}") for number, line in enumerate(lines, 1) if line.strip()]
