"""Runs one process of a job on its host, as the launcher tells it on standard input, directly or through ssh.

The first line is JSON with the command, its folder and its environment, so `ps` shows no variable. Each further line
is a signal's name. When the input ends, the launcher is gone, and the process is ended too.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
GRACE_SECONDS = 5


def main() -> int:
    for number in STOP_SIGNALS:  # Slurm signals every process. The child would inherit SIG_IGN, but not a handler
        signal.signal(number, lambda *_: None)
    if not (line := sys.stdin.readline()):
        return 1
    order = json.loads(line)
    with contextlib.suppress(OSError):
        os.chdir(order["folder"])
    try:
        process = subprocess.Popen(
            order["command"], env=os.environ | order["environment"], stdin=subprocess.DEVNULL, start_new_session=True
        )
    except OSError as error:
        print(f"cannot run {order['command'][0]}: {error.strerror}", file=sys.stderr)
        return 127
    threading.Thread(target=_obey, args=[process], daemon=True).start()
    if status := process.wait():
        _kill_group(process)  # its children would keep the output open
    return status if status >= 0 else 128 - status


def _obey(process: subprocess.Popen[bytes]) -> None:
    for name in sys.stdin:
        process.send_signal(signal.Signals[name.strip()])
    process.terminate()
    time.sleep(GRACE_SECONDS)
    _kill_group(process)


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    os._exit(main())  # a thread is still reading the input
