"""Train a small model, stop it with a signal, resume it, and compare it with an uninterrupted run."""

import math
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfengine.checkpoints.learning_rate_file import read_history
from tfengine.commands.doctor.results import CheckResult, describe_exit, start_process
from tfengine.errors import Stopped

_CONFIG = """\
import numpy as np

random = np.random.default_rng(0)
texts = [random.permutation(6)[: random.integers(2, 7)].astype("int32") for _ in range(96)]
frames = [np.eye(6, dtype="float32")[text].repeat(3, axis=0) for text in texts]
data = [{"data": x, "classes": text} for x, text in zip(frames, texts)]
train = {"class": "StaticDataset", "data": data, "seq_ordering": "random"}
extern_data = {"data": {"dim": 6}, "classes": {"dim": 6, "sparse": True}}
network = {
    "lstm": {"class": "rec", "unit": "lstm", "n_out": 32, "from": "data"},
    "output": {"class": "softmax", "loss": "ctc", "dropout": 0.1, "from": "lstm"},
}
batch_size, max_seqs, optimizer, learning_rate = 1000, 4, {"class": "adam"}, 0.01
"""
_ENDLESS = 10_000
_GPU_TOLERANCE = 0.1  # relative to the last loss: a GPU sums in no fixed order
_TRAINING_FAILS = "See the checks above. To get the whole error, run `tfengine train --debug` on any small config."
_RESUMING_FAILS = "Check that the folder for temporary files (TMPDIR) is on a working disk with free space."


class _CheckFailedError(Exception):
    """Ends the trial. Its argument is the failed `CheckResult`."""


def train_stop_and_resume(num_ranks: int, *, on_gpu: bool) -> Iterator[CheckResult]:
    """Yield the results of the checks "training" and "resuming"."""
    with tempfile.TemporaryDirectory(prefix="tfengine-doctor-") as name:
        (Path(name) / "config.py").write_text(_CONFIG)
        try:
            yield from _run_trial(Path(name), num_ranks, on_gpu)
        except _CheckFailedError as failure:
            yield failure.args[0]


def _run_trial(folder: Path, num_ranks: int, on_gpu: bool) -> Iterator[CheckResult]:
    """Train until a signal stops the run, train a reference run, and then resume the first and compare the two."""
    output = _train(folder, "resumed", num_ranks, _ENDLESS, check="training", stop=True)
    epochs = len(re.findall(r"epoch \d+ train:", output)) + 3
    _train(folder, "reference", num_ranks, epochs, check="training")
    first, *_, last = _training_losses(folder / "reference")
    ranks = "1 rank" if num_ranks == 1 else f"{num_ranks} ranks"
    text = f"an LSTM with CTC on {ranks}: the loss went from {first:.2f} to {last:.2f} in {epochs} epochs"
    yield CheckResult("training", text, None if last < first else _TRAINING_FAILS)

    _train(folder, "resumed", num_ranks, epochs, check="resuming")
    resumed, reference = (next(folder.glob(f"{run}/model.{epochs:03d}.data*")) for run in ("resumed", "reference"))
    if resumed.read_bytes() == reference.read_bytes():
        yield CheckResult("resuming", "stopped by a signal and resumed, with the same bytes as without the stop")
    else:
        score = _training_losses(folder / "resumed")[-1]
        text = f"stopped by a signal and resumed, with a loss of {score:.4f} against {last:.4f} without the stop"
        is_close = on_gpu and math.isclose(score, last, rel_tol=_GPU_TOLERANCE)
        yield CheckResult("resuming", text, None if is_close else f"Test this machine's memory. {_RESUMING_FAILS}")


def _train(folder: Path, run: str, num_ranks: int, epochs: int, *, check: str, stop: bool = False) -> str:
    """Run `tfengine train`, and return its output. With `stop`, it gets a signal after its first epoch."""
    options = ["--nproc", str(num_ranks), "++model", f"{run}/model", "++num_epochs", str(epochs)]
    lines, expected = [], Stopped.STATUS if stop else 0
    with start_process([sys.executable, "-m", "tfengine", "train", "config.py", *options], folder) as process:
        assert process.stdout
        for line in process.stdout:
            lines.append(line)
            if stop and line.startswith("epoch 1 train:"):
                process.terminate()
        if (status := process.wait()) != expected or not any(line.startswith("epoch") for line in lines):
            remedy = _TRAINING_FAILS if check == "training" else _RESUMING_FAILS
            raise _CheckFailedError(CheckResult(check, describe_exit(status, lines), remedy))
    return "".join(lines)


def _training_losses(folder: Path) -> list[float]:
    return [record.scores["train_score"] for record in read_history(str(folder / "model.learning_rates")).values()]
