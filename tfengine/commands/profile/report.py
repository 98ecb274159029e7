"""Turn a measurement into a report, into text tables, and into a trace."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfengine.commands.profile.measurement import Measurement

OTHER = "(optimizer and other)"
_COLUMNS = ("forward_ms", "backward_ms", "forward_mb", "backward_mb", "parameters_mb")


def summarize(measurement: Measurement) -> dict[str, Any]:
    """Return the mean time and memory per step, by layer and by op type.

    Ops run in parallel, so their times may add up to more than the step's.
    """
    steps, by_kind = len(measurement.step_seconds), Counter[str]()
    layers = defaultdict[str, dict[str, float]](lambda: dict.fromkeys(_COLUMNS, 0.0))
    for op in measurement.ops:
        row, direction = layers[op.layer or OTHER], "backward" if op.is_backward else "forward"
        row[f"{direction}_ms"] += op.duration / 1000 / steps
        row[f"{direction}_mb"] += op.output_bytes / 1e6 / steps
        row["parameters_mb"] = measurement.parameter_bytes.get(op.layer, 0) / 1e6
        by_kind[op.kind] += round(op.duration * 1000)
    slowest = sorted(layers, key=lambda name: -layers[name]["forward_ms"] - layers[name]["backward_ms"])
    return {
        "steps": steps,
        "step_ms": 1000 * statistics.mean(measurement.step_seconds),
        "waiting_for_data_ms": 1000 * statistics.mean(measurement.waiting_seconds),
        "start_ms": 1000 * measurement.start_seconds,
        "peak_memory_mb": measurement.peak_bytes / 1e6,
        "device": "GPU" if measurement.has_gpu else "CPU",
        "layers": [{"layer": name, "class": measurement.classes.get(name, ""), **layers[name]} for name in slowest],
        "ops": [{"op": kind, "ms": nanoseconds / 1e6 / steps} for kind, nanoseconds in by_kind.most_common()],
    }


def format_report(report: Mapping[str, Any], top: int) -> Iterator[str]:
    """Yield the lines of the text report, with a row for each of the `top` slowest layers."""
    yield (
        f"{report['step_ms']:.1f} ms per step, and {report['waiting_for_data_ms']:.1f} ms waiting for data "
        f"(mean of {report['steps']}; the graph and a first step took {report['start_ms']:,.0f} ms). "
        f"Peak {'GPU memory' if report['device'] == 'GPU' else 'memory'} {report['peak_memory_mb']:,.0f} MB."
    )
    layers = report["layers"]
    rows = layers[:top]
    if len(layers) > top:
        rows.append(_total(f"{len(layers) - top} more", layers[top:]))
    width = max(len(row["layer"]) for row in rows) + 2
    yield f"\n{'':{width + 22}}{'time, ms':>20}{'allocated, MB':>20}"
    yield f"{'layer':{width}}{'class':22}" + f"{'forward':>10}{'backward':>10}" * 2 + f"{'parameters, MB':>16}"
    for row in [*rows, _total("all", layers)]:
        numbers = "".join(f"{row[column]:10.2f}" for column in _COLUMNS[:-1]) + f"{row[_COLUMNS[-1]]:16.2f}"
        yield f"{row['layer']:{width}}{row['class']:22}{numbers}"
    yield "\nslowest ops, ms: " + ", ".join(f"{row['op']} {row['ms']:.1f}" for row in report["ops"][: max(top // 2, 1)])


def _total(name: str, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return a row with the sums of these rows."""
    return {"layer": name, "class": ""} | {column: sum(row[column] for row in rows) for column in _COLUMNS}


def trace_events(measurement: Measurement) -> dict[str, Any]:
    """Return the ops in the Trace Event Format, which Perfetto opens."""
    start_time = min(op.start for op in measurement.ops)
    thread_ids = {name: number for number, name in enumerate(sorted({op.thread for op in measurement.ops}), 1)}
    thread_names = [
        {"ph": "M", "pid": 1, "tid": tid, "name": "thread_name", "args": {"name": name}}
        for name, tid in thread_ids.items()
    ]
    events = [
        {
            "ph": "X",
            "pid": 1,
            "tid": thread_ids[op.thread],
            "ts": op.start - start_time,
            "dur": op.duration,
            "name": f"{op.layer}: {op.kind}" if op.layer else op.kind,
            "cat": "backward" if op.is_backward else "forward",
            "args": {"op": op.name, "allocated bytes": op.output_bytes},
        }
        for op in measurement.ops
    ]
    return {"traceEvents": [*thread_names, *events], "displayTimeUnit": "ms"}
