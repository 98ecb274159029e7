"""Train many short epochs, with pretraining, evaluation, workers and clean-up, and look for leaks.

python tools/leak_check.py --epochs 200
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

WORKLOAD = Path(__file__).resolve().parent / "workloads" / "stateful.py"
MAX_MEMORY_GROWTH = 0.03
ADDITIONS = """
import json, psutil
from tfengine.files import wait_for_background_writes

def measure(*, epoch):
    wait_for_background_writes(60)  # a write has a thread and descriptors for a moment
    own = psutil.Process()
    figures = {"MB": own.memory_info().rss / 2**20, "threads": own.num_threads(), "descriptors": own.num_fds()}
    with open("figures", "a") as file:
        print(json.dumps(figures | {"processes": len(own.children(recursive=True))}), file=file)
    return "default"

def grow(idx, net_dict):
    net_dict["hidden"]["n_out"] = 4 + idx % 12
    return net_dict if idx < num_epochs * 3 // 8 else None

train["size"], dev["seq_ordering"] = 40, measure
pretrain = {"construction_algo": grow, "repetitions": 2}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=200)
    epochs = parser.parse_args().epochs
    with tempfile.TemporaryDirectory() as work:
        Path(work, "config.py").write_text(WORKLOAD.read_text() + ADDITIONS)
        command = [sys.executable, "-m", "tfengine", "config.py", "++num_epochs", str(epochs), "++log_verbosity", "0"]
        subprocess.run(command, cwd=work, check=True)
        rows = list(map(json.loads, Path(work, "figures").read_text().splitlines()))
    # The first networks warm up caches, so the comparison begins with the second fifth.
    fifth, leaks = len(rows) // 5, []
    for name in rows[0]:
        levels = [statistics.median(row[name] for row in rows[part * fifth :][:fifth]) for part in range(5)]
        print(f"{name}, in each fifth of {epochs} epochs: {', '.join(f'{level:.0f}' for level in levels)}")
        allowed = levels[1] * (1 + MAX_MEMORY_GROWTH) if name == "MB" else levels[1]
        if max(levels[2:]) > allowed:
            leaks.append(name)
    if leaks:
        sys.exit(f"error: these grow: {', '.join(leaks)}")


if __name__ == "__main__":
    main()
