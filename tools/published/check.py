"""Run `tfengine check` on the model of each config in rwth-i6/returnn-experiments, and list what the failing ones need.

This executes parts of those configs. Statements that open files or start programs are cut out first.
"""

import argparse
import collections
import gc
import importlib
import json
import os
import re
import signal
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

from cutting import ENDING, NotSeparableError, cut
from needs import need_of

from tfengine.backend import load_tensorflow
from tfengine.cli.main import main as run_command

SECONDS = 120


def models_in(clone: Path, pattern: str) -> Iterator[tuple[str, str]]:
    """Yield the path and the cut text of each TensorFlow config whose model can be separated from the rest."""
    for path in sorted([*clone.rglob("*.config"), *clone.rglob("*.py")]):
        name = str(path.relative_to(clone))
        if not path.is_file() or not re.search(pattern, name):
            continue
        try:
            source = path.read_text()
            if ("use_tensorflow" if path.suffix == ".py" else "tensorflow") not in source:
                continue
            model = cut(source)
        except (NotSeparableError, SyntaxError, ValueError):
            continue
        if "network" in model.removesuffix(ENDING):
            yield name, model


def errors_of(config: str) -> list[str]:
    """Check a config in a child process, and return its error messages."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.py").write_text(config)
        sys.stdout.flush()
        child = os.fork()  # so that TensorFlow, which most of these configs import, is loaded only once
        if child == 0:
            try:
                signal.alarm(SECONDS)
                os.chdir(folder)
                for stream, file in ((1, "report.json"), (2, "log")):
                    os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), stream)
                status = run_command(["check", "config.py", "--json", "++task", "initialize_model"])
                sys.stdout.flush()
                os._exit(status)
            finally:
                os._exit(1)
        if os.waitpid(child, 0)[1] == 0:
            return []
        try:
            return [error["message"] for error in json.loads((folder / "report.json").read_text())["faults"]]
        except ValueError:
            return [(folder / "log").read_text(errors="replace").strip()[-300:] or "the check did not finish"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="a checkout of rwth-i6/returnn-experiments at commit 2283661")
    parser.add_argument("pattern", nargs="?", default="", help="a regex that selects configs by their path")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write each config's errors to this file")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # old configs have invalid escape sequences
    load_tensorflow()
    importlib.import_module("tfengine.commands.check.command")  # once, rather than in each child
    gc.freeze()
    errors = {name: errors_of(config) for name, config in models_in(options.clone, options.pattern)}
    if not errors:
        sys.exit(f"error: {options.clone} has no matching config.")
    counts = collections.Counter[str]()
    for name, messages in errors.items():
        needs = sorted(set(map(need_of, messages)))
        counts.update(needs)
        if needs:
            print(name, *needs, sep="\n    ")
    print("\nConfigs by what they need:", *(f"{count:4}  {need}" for need, count in counts.most_common()), sep="\n")
    print(f"{list(errors.values()).count([])} of {len(errors)} configs pass the check")
    if options.json:
        options.json.write_text(json.dumps(errors, indent=1))


if __name__ == "__main__":
    main()
