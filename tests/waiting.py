"""Wait for something that another process does."""

import time
from pathlib import Path


def wait_until(condition, seconds=300, *, process=None):
    """Return the first true result of `condition`. Fail after `seconds`, or as soon as `process` has ended."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        assert process is None or process.poll() is None, "the process has ended"
        time.sleep(0.02)
    return result


def is_running(pid):
    """Return whether a process has not ended. A zombie has, and may be reaped at any moment."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False
