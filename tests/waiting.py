"""Wait for something that another process does."""

import time


def wait_until(condition, seconds=300, *, process=None):
    """Return the first true result of `condition`. Fail after `seconds`, or as soon as `process` has ended."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        assert process is None or process.poll() is None, "the process has ended"
        time.sleep(0.02)
    return result
