"""The JSON lines and TensorBoard's events, on a loss whose gradient is known."""

import json
import math
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.paths import FIXTURES
from tfengine.errors import UserError
from tfengine.monitoring.metrics_file import MetricRecord, read_metrics
from tfengine.monitoring.metrics_writer import MetricsWriter

FIXTURE = FIXTURES / "metrics-format-1.jsonl"
# Step n sees one frame of the value n, so the gradient is n for the weight and 1 for the bias.
RAMP = """
import numpy as np
extern_data = {"data": {"dim": 1}}
train = dev = {"class": "StaticDataset", "data": [{"data": np.full((1, 1), n, "float32")} for n in range(1, 6)]}
model, num_epochs, learning_rate, metrics_interval_steps = "out/model", 2, 0.5, 2
network = {"output": {"class": "linear", "n_out": 1, "forward_weights_init": 2.0, "loss": "as_is"}}
"""


def points(reader, tag):
    return [(event.step, event.value) for event in reader.Reload().Scalars(tag)]


def test_both_files_have_the_figures_of_steps_and_epochs(project):
    project.configure("log_grad_norm, gradient_clip_global_norm = True, 100", base=RAMP)
    norms = [math.hypot(n, 1) for n in range(1, 6)]
    assert f"gradient norm {sum(norms) / 5:.4g}" in project.run("train").out
    records = read_metrics("out/model.metrics.jsonl")
    steps = [record for record in records if record.span == "steps"]
    assert [(record.epoch, record.step) for record in steps] == [(1, 2), (1, 4), (1, 5), (2, 6), (2, 8), (2, 10)]
    assert steps[0].figures["train_score"] == (2 + (1.5 * 2 - 0.5)) / 2
    assert steps[1].figures["gradient_norm"] == pytest.approx((norms[2] + norms[3]) / 2)
    assert all(record.figures["learning_rate"] == 0.5 < record.figures["frames_per_second"] for record in steps)
    reader, expected = EventAccumulator("out/model.tensorboard"), {}
    for record in records:
        for name, value in record.figures.items():
            expected.setdefault(f"{record.span}/{name}", []).append((record.step, pytest.approx(value)))
    assert {tag: points(reader, tag) for tag in reader.Reload().Tags()["scalars"]} == expected
    assert [step for step, _ in expected["epoch/dev_score"]] == [5, 10]


def test_a_step_may_record_each_variables_norms_and_its_trace(project):
    project.configure("debug_grad_summaries, store_metadata_mod_step, num_epochs = True, 4, 1", base=RAMP)
    project.run("train")
    figures = read_metrics("out/model.metrics.jsonl")[1].figures  # of step 4
    assert sorted(value for name, value in figures.items() if name.startswith("gradient_norm/")) == [1, 4]
    assert len([name for name in figures if name.startswith("parameter_norm/")]) == 2
    events = json.loads(Path("out/model.timeline.json").read_text())["traceEvents"]
    assert any(event.get("args", {}).get("name", "").startswith("layer.output") for event in events)


def test_the_folder_of_events_can_be_moved_or_left_out(project):
    project.configure("tf_log_dir, num_epochs = None, 1", base=RAMP)
    project.run("train")
    assert not list(Path().rglob("*tfevents*"))
    project.run("train", "++tf_log_dir", "board", "++num_epochs", 2)
    assert [step for step, _ in points(EventAccumulator("board"), "epoch/dev_score")] == [5, 10]
    assert (
        "config.py/x: cannot be written" in project.run("train", "++tf_log_dir", "config.py/x", "++num_epochs", 3).err
    )


def test_a_kill_before_the_last_scores_are_in_the_rate_file(project):
    project.configure(base=RAMP)
    project.run("train")
    whole, rates = Path("out/model.metrics.jsonl").read_text(), Path("out/model.learning_rates")
    rates.write_text(rates.read_text().replace("'dev_score': -44.0,", ""))
    assert "epoch 2 dev" in project.run("train").out and Path("out/model.metrics.jsonl").read_text() == whole
    assert points(EventAccumulator("out/model.tensorboard"), "epoch/dev_score") == [(5, -19), (10, -44)]
    for index in Path("out").glob("*.index"):
        index.unlink()
    project.run("train", "++num_epochs", 1)
    assert Path("out/model.metrics.jsonl.old").read_text() == whole
    assert points(EventAccumulator("out/model.tensorboard"), "epoch/dev_score") == [(5, -19)]


def record_steps(folder, steps, *, back_to):
    recorder = MetricsWriter(folder / "model.metrics.jsonl", folder / "events")
    recorder.rewind(lambda record: record.step <= back_to, keep_old=False)
    for step in steps:
        recorder.add(
            MetricRecord("steps", "train", 1, step, 0.0, {"score": float(back_to), "huge": 1e300, "x": math.nan})
        )


@pytest.mark.parametrize("cut", ["model.metrics.jsonl", "events/*"])
@pytest.mark.parametrize("size", [0, 5, 150, 300])
def test_a_restart_leaves_no_gap_and_no_step_twice_even_for_a_running_tensorboard(tmp_path, cut, size):
    record_steps(tmp_path, range(1, 7), back_to=0)
    running = EventAccumulator(str(tmp_path / "events")).Reload()
    (path,) = tmp_path.glob(cut)
    path.write_bytes(path.read_bytes()[: -size or None])
    record_steps(tmp_path, range(3, 9), back_to=3)
    expected = [(step, 0 if step <= 3 else 3) for step in range(1, 9)]
    assert [(r.step, r.figures["score"]) for r in read_metrics(tmp_path / "model.metrics.jsonl")] == expected
    assert points(EventAccumulator(str(tmp_path / "events")), "steps/score") == expected
    assert points(running, "steps/score") == expected


def test_format_1_opens():
    first, *_, last = read_metrics(FIXTURE)
    assert (first.span, first.step, first.figures["train_score"]) == ("steps", 2, 2.25)
    assert (last.span, last.dataset, last.epoch, list(last.figures)) == ("epoch", "dev", 2, ["dev_score"])


@pytest.mark.parametrize(("line", "words"), [('{"format": 2}', "newer tfengine"), ("[1]", "is not a metric record")])
def test_a_bad_line_is_named(tmp_path, line, words):
    (tmp_path / "run").write_text(f"\n{line}\n")
    with pytest.raises(UserError, match=f"run:2: .*{words}"):
        read_metrics(tmp_path / "run")
