"""Record start weights and RETURNN's results for conformance cases. tests/conformance/README.rst describes a case."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from conformance_cases import FOLDER, OVERRIDES, READ_RESULTS, read_variables, tasks_of

from tfengine.backend import tf


def run_returnn(python: str, folder: Path, task: str, overrides: str) -> None:
    command = [python, "-m", "returnn", "config.py", "++task", task, *overrides.split()]
    environment = {**os.environ, "DISABLE_CUDA": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        raise ValueError(f'RETURNN failed in the task "{task}":\n{done.stdout.decode(errors="replace")[-2000:]}')


def write_start_weights(folder: Path) -> None:
    """Save RETURNN's initial weights plus noise as `start`. Zero biases and unit scales would hide mistakes."""
    random = np.random.RandomState(7)
    values = read_variables(next(folder.glob("initial*.index")).with_suffix(""))
    for name in sorted(values):
        if np.asarray(values[name]).dtype.kind == "f":
            noisy = values[name] + 0.15 * random.randn(*np.shape(values[name]))
            if "variance" in name:
                noisy = np.abs(noisy) + 0.5
            values[name] = np.asarray(noisy, "float32")
    tensors = [tf.constant(value) for value in values.values()]
    tf.raw_ops.SaveV2(
        prefix=str(folder / "start"), tensor_names=list(values), shape_and_slices=[""] * len(values), tensors=tensors
    )
    (folder / "start.meta").touch()  # RETURNN looks for this file, but never reads it


def record(case: Path, python: str) -> None:
    """Run the case's tasks in a temporary folder, and copy the results into the case once all have succeeded."""
    tasks = tasks_of(case)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(shutil.copytree(case, Path(name) / "case"))
        (folder / "data").symlink_to(FOLDER / "data")
        (folder / "out").mkdir()
        run_returnn(python, folder, "initialize_model", "++model initial")
        write_start_weights(folder)
        for task in tasks:
            run_returnn(python, folder, task, OVERRIDES[task])
            np.savez_compressed(folder / f"{task}.npz", **READ_RESULTS[task](folder))
        for file in [folder / "start.index", *folder.glob("start.data-*"), *(folder / f"{t}.npz" for t in tasks)]:
            shutil.copyfile(file, case / file.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", metavar="NAME", help="a folder in tests/conformance/cases with a config.py")
    parser.add_argument("--python", required=True, type=os.path.abspath, help="a Python that has RETURNN installed")
    options = parser.parse_args()
    for name in options.names:
        try:
            record(FOLDER / "cases" / name, options.python)
        except (OSError, ValueError) as error:
            sys.exit(f"error: case {name}: {error}")
        print(f"recorded {name}")


if __name__ == "__main__":
    main()
