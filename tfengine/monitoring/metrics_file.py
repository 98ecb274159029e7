"""The file `<model>.metrics.jsonl`: one record of figures in each line. See docs/monitoring.rst."""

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
    span: Literal["steps", "epoch"]
    """Whether the figures are of the steps since the record before, or of a whole pass over the dataset."""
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
    try:
        entries = json.loads(line)
        if (version := entries.pop("format")) <= METRICS_FORMAT:
            span, dataset, epoch, step, time = map(entries.pop, ("span", "dataset", "epoch", "step", "time"))
            figures = {name: math.nan if value is None else float(value) for name, value in entries.items()}
            if span not in ("steps", "epoch"):
                raise ValueError(span)
            return MetricRecord(span, str(dataset), int(epoch), int(step), float(time), figures)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise UserError(f"{place}: is no record of figures. Repair or remove the line.") from None
    raise UserError(f"{place}: has format {version}, from a newer tfengine. Upgrade tfengine.")


def read_metrics(path: str | Path) -> list[MetricRecord]:
    """A last line that is cut off is left out: the training may be writing it just now."""
    raw = Path(path).read_bytes()
    text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    lines = text.splitlines()
    if lines and not text.endswith(("\n", "\r")) and not text.rstrip().endswith("}"):
        lines.pop()
    return [parse_line(line, f"{path}:{number}") for number, line in enumerate(lines, 1) if line.strip()]
