"""Read the results of a conformance case's tasks. The recorder and the test both use this, so they cannot disagree."""

import ast
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tfengine.backend import tf
from tfengine.checkpoints.learning_rate_file import read_history

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "conformance"
OVERRIDES = {
    "forward": "++load start ++load_epoch 1 ++output_file out.hdf",
    "search": "++load start ++load_epoch 1 ++search_output_file out.py ++search_output_file_format py",
    "train": "++import_model_train_epoch1 start ++model out/model ++learning_rate_file out/rates",
}
"""The command line of each task. RETURNN and tfengine get the same one."""


def tasks_of(case: Path) -> list[str]:
    """Return the tasks that the line `# checks:` of a case's config names."""
    line = re.search(r"^# checks: (.+)$", (case / "config.py").read_text(), re.MULTILINE)
    if not line or not set(line[1].split()) <= set(OVERRIDES):
        raise ValueError(f'{case / "config.py"} needs a line "# checks:" with some of: {" ".join(OVERRIDES)}')
    return line[1].split()


def read_variables(checkpoint: Path) -> dict[str, Any]:
    reader = tf.train.load_checkpoint(str(checkpoint))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def _forward_results(folder: Path) -> dict[str, Any]:
    """Return each sequence's output, [frames, ...], by tag."""
    with h5py.File(folder / "out.hdf") as file:
        frames, lengths, tags = file["inputs"][...], file["seqLengths"][:, 0], list(file["seqTags"].asstr())
    if len(set(tags)) != len(tags):
        raise ValueError("a sequence was written twice")
    return dict(zip(tags, np.split(frames, np.cumsum(lengths)[:-1]), strict=True))


def _search_results(folder: Path) -> dict[str, Any]:
    """Return each sequence's hypotheses as text and, for a beam, their scores."""
    text = re.sub(r"np\.float\d+\(([^)]*)\)", r"\1", (folder / "out.py").read_text())  # RETURNN writes NumPy scalars
    results: dict[str, Any] = {}
    for tag, found in ast.literal_eval(text).items():
        if isinstance(found, list):
            results[f"{tag} scores"] = np.array([score for score, _ in found], "float32")
            found = [hypothesis for _, hypothesis in found]
        results[f"{tag} text"] = repr(found)
    return results


def _train_results(folder: Path) -> dict[str, Any]:
    """Return the change of each variable over the run, and each epoch's learning rate and scores."""
    start = read_variables(folder / "start")
    last = max((folder / "out").glob("model.[0-9]*.index")).with_suffix("")
    results: dict[str, Any] = {"last epoch": last.name}
    for name, value in read_variables(last).items():
        if name in start and np.shape(start[name]) == np.shape(value):
            value = value - start[name]
        results[f"change of {name}"] = value
    for epoch, record in read_history(str(folder / "out" / "rates")).items():
        scores = {name: score for name, score in record.scores.items() if not name.startswith(":meta:")}
        if scores:
            results[f"epoch {epoch} log learning rate"] = np.log(record.learning_rate)
            results |= {f"epoch {epoch} {name}": score for name, score in scores.items()}
    return results


READ_RESULTS: dict[str, Callable[[Path], dict[str, Any]]] = {
    "forward": _forward_results,
    "search": _search_results,
    "train": _train_results,
}
"""For each task, the function that reads its results from the folder in which it has run."""
