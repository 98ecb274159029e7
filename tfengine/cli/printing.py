"""Print a command's report as text or as JSON. Reports may contain any characters from users' files."""

import contextlib
import json
import os
import sys
from typing import Any

from tfengine.tables import escape_controls, escape_for_stream


def log_to_stderr() -> contextlib.AbstractContextManager[object]:
    """Send the log and whatever the config prints to standard error, so that standard output has only the report."""
    return contextlib.redirect_stdout(sys.stderr)


def show(report: str, end: str = "\n") -> bool:
    """Print a report to standard output. A closed pipe, as after `| head`, is no error, and returns False."""
    try:
        print(escape_for_stream(report, sys.stdout), end=end, flush=True)
    except BrokenPipeError:  # Python would report it again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    return True


def strict_json(value: Any, *, indent: int | None = 1) -> str:
    """Return `value` as standard JSON: arrays become lists, and NaN and infinity become null."""
    plain = json.loads(json.dumps(value, default=_as_plain), parse_constant=lambda _: None)
    is_utf8 = (sys.stdout.encoding or "utf-8").lower() == "utf-8"
    return escape_controls(json.dumps(plain, indent=indent, ensure_ascii=not is_utf8))


def _as_plain(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value.tolist()
