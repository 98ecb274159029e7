"""JSON that every parser reads."""

import json
import sys
from typing import Any


def strict_json(value: Any, *, indent: int | None = None) -> str:
    """Arrays become lists, and numbers that are not finite become null."""
    plain = json.loads(json.dumps(value, default=_as_plain), parse_constant=lambda _: None)
    return json.dumps(plain, indent=indent, ensure_ascii=(sys.stdout.encoding or "utf-8").lower() != "utf-8")


def _as_plain(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value.tolist()
