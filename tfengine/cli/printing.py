"""Print a command's report, as text or as JSON. Either may hold anything that users' files do."""

import json
import os
import sys
from typing import Any

from tfengine.tables import escape_controls, escape_for_stream


def show(report: str) -> None:
    try:
        print(escape_for_stream(report, sys.stdout), flush=True)
    except BrokenPipeError:  # `head` has seen enough. Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def strict_json(value: Any, *, indent: int | None = 1) -> str:
    """JSON that every parser reads: arrays become lists, and numbers that are not finite become null."""
    plain = json.loads(json.dumps(value, default=_as_plain), parse_constant=lambda _: None)
    return escape_controls(
        json.dumps(plain, indent=indent, ensure_ascii=(sys.stdout.encoding or "utf-8").lower() != "utf-8")
    )


def _as_plain(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value.tolist()
