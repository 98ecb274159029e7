"""Write a folder that Sisyphus jobs can use as their `returnn_root`."""

import sys
from pathlib import Path

from tfengine.errors import UserError
from tfengine.files import write_atomically

SCRIPTS = [
    "rnn.py",
    "tools/hdf_dump.py",
    "tools/tf_avg_checkpoints.py",
    "tools/calculate-word-error-rate.py",
    "tools/dump-dataset.py",
]
_MARK = "# Written by `tfengine returnn-root`."
_SCRIPT = """\
#!/usr/bin/env python3
{mark}
import importlib.util
import os
import sys

PYTHON = {python!a}  # has tfengine, in case the job's own Python does not

if not all(map(importlib.util.find_spec, ("tfengine", "tensorflow"))) and sys.executable != PYTHON:
    os.execv(PYTHON, [PYTHON, *sys.argv])

from tfengine.cli.returnn_scripts import run_script

if __name__ == "__main__":
    sys.exit(run_script({name!r}))
"""


def write_root_folder(folder: Path) -> list[Path]:
    """Write the scripts into `folder`, and return their paths. Only scripts that this command wrote are replaced."""
    paths = [folder / script for script in SCRIPTS]
    for path in paths:
        if path.exists() and not (path.is_file() and _MARK.encode() in path.read_bytes()):
            raise UserError(f"{path}: exists, and tfengine did not write it. Choose a new folder.")
    for path in paths:
        write_atomically(str(path), _SCRIPT.format(mark=_MARK, python=sys.executable, name=path.stem).encode())
        path.chmod(path.stat().st_mode | 0o111)
    return paths
