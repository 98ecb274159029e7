"""Rate schedules, the moving average, early stopping and the best epoch, on a loss whose gradient is known."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tfengine.checkpoints.training_state import read_state
from tfengine.monitoring.metrics_file import read_metrics

# Each step lowers the one weight by the rate. The dev score is its square.
DESCENT = """
import numpy as np
extern_data = {"data": {"dim": 2}}
train = {"class": "StaticDataset", "data": [{"data": np.array([[1, 0]], "float32")}] * config.int("steps", 1)}
dev = {"class": "StaticDataset", "data": [{"data": np.array([[1, 1]], "float32")}]}
model, num_epochs, learning_rate, metrics_interval_steps = "model", 2, 1.0, 1
network = {
    "w": {"class": "linear", "n_out": 1, "with_bias": False, "forward_weights_init": np.array([[3.25], [0]])},
    "output": {"class": "eval", "from": ["w", "data"], "loss": "as_is", "n_out": 1},
}
network["output"]["eval"] = "source(0) * (1 + source(1)[..., 1:] * (source(0) - 1))"
"""


def weight(project, prefix):
    return project.checkpoint(prefix)["w/W"][0, 0]


def saved():
    return [int(path.suffixes[0][1:]) for path in sorted(Path().glob("model.0*.index"))]


def half_wave(share):
    return (1 + math.cos(math.pi * share)) / 2


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ({"warmup_steps": 4, "decay": "inverse_sqrt"}, [min(n / 4, 2 / n**0.5) for n in range(1, 9)]),
        ({"warmup_steps": 2, "decay": "cosine"}, [min(n / 2, 1) * half_wave((n - 1) / 8) for n in range(1, 9)]),
        (
            {"warmup_steps": 2, "decay": "cosine", "total_steps": 6, "final_factor": 0.1},
            [0.5, *(0.1 + 0.9 * half_wave(n / 4) for n in range(5)), 0.1, 0.1],
        ),
    ],
)
def test_a_schedule(project, schedule, rates):
    project.configure(f"learning_rate_schedule, dev = {schedule}, None", base=DESCENT)
    project.run("train", "++steps", 4)
    recorded = [r.figures["learning_rate"] for r in read_metrics("model.metrics.jsonl") if r.span == "steps"]
    assert recorded == pytest.approx(rates)
    assert weight(project, "model.002") == pytest.approx(3.25 - sum(rates), abs=1e-5)


def test_checkpoints_and_dev_scores_are_of_the_moving_average(project):
    project.configure("moving_average_decay = 0.4", base=DESCENT)
    printed, average = project.run("train", "++steps", 4).out, 3.25
    for n in range(1, 9):
        average += (1 - min(0.4, (1 + n) / (10 + n))) * (3.25 - n - average)
    assert weight(project, "model.002") == pytest.approx(average)
    assert f"epoch 2 dev: dev_score {average**2:.4f}" in printed
    np.testing.assert_array_equal(read_state("model.002").trained["w/W"], [[3.25 - 8], [0]])
    project.run("train", "++steps", 4, "++moving_average_decay", 0, "++num_epochs", 3)
    assert weight(project, "model.003") == 3.25 - 12


def test_early_stopping_keeps_the_best_epoch_and_stays_stopped(project):
    project.configure(
        """
        num_epochs, early_stopping_patience, save_interval = 20, 2, 2
        cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 0, "keep": []}
        """,
        base=DESCENT,
    )
    project.run("train", "++num_epochs", 4)
    stop = "stopped early after epoch 5: dev_score has not improved for 2 epochs. The best is epoch 3 with 0.0625"
    assert stop in project.run("train").out and saved() == [3, 5]
    assert stop in (again := project.run("train").out) and "train:" not in again
    assert "loaded model.003" in project.run("eval", "++load_epoch", "best").out
    assert "loaded model.005" in project.run("eval", "++load_epoch", "best", "++best_epoch_measure", "train_score").out
    assert 'Did you mean "dev_score"' in project.error("eval", "++load_epoch", "best", "++best_epoch_measure", "dev_sc")
    assert "after epoch 6" in project.run("train", "++early_stopping_patience", 3).out
    Path("model.learning_rates").unlink()
    assert "Restore it, or choose one, as with ++load_epoch 6" in project.error("eval")


def test_a_small_gain_does_not_count(project):
    project.configure("num_epochs, early_stopping_patience, early_stopping_min_delta = 9, 1, 2.0", base=DESCENT)
    assert "stopped early after epoch 3" in project.run("train").out


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ("learning_rate_schedule = {'warmup': 5}", 'Did you mean "warmup_steps"'),
        ("learning_rate_schedule = {'decay': 'inverse_sqrt'}", '"warmup_steps": must be at least 1'),
        ("learning_rate_schedule, num_epochs = {'decay': 'cosine'}, 0", "a cosine needs an end"),
        ("early_stopping_patience, dev = 2, None", "needs a score to watch"),
        ("moving_average_decay = 1", "below 1"),
    ],
)
def test_bad_keys_are_refused_before_training(project, extra, words):
    project.configure(extra)
    assert words in project.error("train") and words in project.error("check")


@pytest.mark.thorough
@pytest.mark.parametrize(("options", "speed"), [({}, 4), ({"reduce_type": "param", "param_sync_step": 2}, 2)])
def test_two_ranks_agree_on_the_average_and_on_when_to_stop(project, options, speed):
    """One rank's gradient is 1 and the other's 3."""
    project.configure(
        f"""
        train["data"] = [{{"data": np.array([[x, 0]], "float32")}} for x in (1, 3, 1, 3)]
        distributed = {options} | {{"dataset_distribution": "shard"}}
        num_epochs, learning_rate, moving_average_decay, early_stopping_patience = 20, 0.25, 0.1, 1
        """,
        base=DESCENT,
    )
    command = [sys.executable, "-m", "tfengine", "train", "config.py", "--nproc", "2"]
    printed, averages = subprocess.run(command, check=True, capture_output=True, text=True).stdout, [3.25]
    for n in range(1, 41):
        averages.append(0.1 * averages[-1] + 0.9 * (3.25 - 0.25 * speed * n))
    last = int(np.argmin(np.square(averages[::2]))) + 1
    assert f"stopped early after epoch {last}" in printed
    assert weight(project, f"model.{last:03d}") == pytest.approx(averages[2 * last], abs=1e-5)
