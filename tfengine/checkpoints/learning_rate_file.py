"""Read and write each epoch's learning rate and scores, in the text format of RETURNN's `learning_rate_file`."""

import ast
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfengine.errors import CheckpointError
from tfengine.files import atomic_path, cannot_write

_META = ":meta:"


@dataclass
class EpochRecord:
    """One epoch's learning rate, its scores by name, and other facts such as its number of steps."""

    learning_rate: float
    scores: dict[str, float] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)


History = dict[int, EpochRecord]


def is_of_other_run(history: History, saved: History) -> bool:
    """Return whether the file's training scores differ from a checkpoint's, as when two models share the file."""
    pairs = [
        (history[epoch].scores[key], score)
        for epoch in history.keys() & saved.keys()
        for key, score in saved[epoch].scores.items()
        if key.startswith("train_score") and key in history[epoch].scores and math.isfinite(score)
    ]
    return not all(math.isclose(*pair, rel_tol=1e-6) for pair in pairs)


def write_history(path: str, history: History) -> None:
    """Replace the learning-rate file atomically."""
    lines = ["{"]
    for epoch, record in sorted(history.items()):
        entries = {_META + key: value for key, value in record.meta.items()} | record.scores
        lines.append(f"{epoch}: EpochData(learningRate={record.learning_rate!r}, error={{")
        lines += [f"{key!r}: {value!r}," for key, value in sorted(entries.items())]
        lines.append("}),")
    try:
        with atomic_path(path) as scratch:
            scratch.write_text("\n".join([*lines, "}\n"]), encoding="utf-8")
    except OSError as error:
        raise CheckpointError(cannot_write(path, error)) from None


def read_history(path: str) -> History:
    """Parse the file, or return an empty history if there is none. Its text looks like Python, but is never run."""
    try:
        raw = Path(path).read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        table = _parse_value(ast.parse(text.strip(), mode="eval").body)
        if not all(isinstance(epoch, int) and isinstance(record, EpochRecord) for epoch, record in table.items()):
            raise ValueError("expected {epoch: EpochData(...), ...}")
        return table
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (
        OSError,
        SyntaxError,
        ValueError,
        TypeError,
        AttributeError,
        RecursionError,
        MemoryError,
        OverflowError,
    ) as error:
        place = f"{path}:{line}" if (line := getattr(error, "lineno", None)) else path
        raise CheckpointError(
            f"{place}: the learning-rate file is cut off or damaged ({getattr(error, 'msg', error)}). "
            "Repair it, or move it away to resume with the scores in the checkpoint."
        ) from None


def _parse_value(node: ast.expr) -> Any:
    """Evaluate a literal or an `EpochData(...)` call. Any other expression raises `SyntaxError`."""
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Dict(keys=keys, values=values):
            return {key and _parse_value(key): _parse_value(value) for key, value in zip(keys, values, strict=True)}
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return list(map(_parse_value, items))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_parse_value(operand)
        case ast.Name(id="nan" | "inf" as name) | ast.Attribute(attr="nan" | "inf" as name):
            return float(name)
        case ast.Call(func=ast.Name(id="float"), args=[argument]):
            return float(_parse_value(argument))
        case ast.Call(func=ast.Attribute(value=ast.Name(id="np" | "numpy"), attr=name), args=[argument]):
            if name.startswith(("float", "int")):
                return _parse_value(argument)
        case ast.Call(func=ast.Name(id="EpochData"), args=[], keywords=keywords):
            return _parse_record({keyword.arg: _parse_value(keyword.value) for keyword in keywords})
    raise SyntaxError(f"{ast.unparse(node)[:40]} is not a plain value", ("", node.lineno, 0, ""))


def _parse_record(fields: dict[str | None, Any]) -> EpochRecord:
    """Build a record from the keyword arguments of an `EpochData(...)`, in any of RETURNN's spellings."""
    rate = fields.get("learningRate", fields.get("learning_rate"))
    if not isinstance(rate, int | float) or not 0 <= rate < math.inf:
        raise ValueError(f"the learning rate {rate!r} is not a finite number of at least 0")
    entries = fields.get("error") or {}
    entries = entries if isinstance(entries, dict) else {"old_format_score": entries}
    scores = {key: float(value) for key, value in entries.items() if not key.startswith(_META)}
    meta = {key.removeprefix(_META): value for key, value in entries.items() if key.startswith(_META)}
    return EpochRecord(float(rate), scores, meta | (fields.get("meta") or {}))
