"""Checkpoints are written while the training continues, and nothing that depends on one gets ahead of it."""

import signal
import threading
from pathlib import Path

import pytest

from tests.training.test_interruptions import outcome
from tfengine.checkpoints.background_writer import BackgroundWriter
from tfengine.checkpoints.checkpoint_files import write_checkpoint
from tfengine.checkpoints.learning_rate_file import read_history
from tfengine.errors import CheckpointError
from tfengine.monitoring.metrics_file import read_metrics
from tfengine.runtime.model import Model
from tfengine.runtime.passes import Pass
from tfengine.training import trainer

CLEANED = """
    optimizer, moving_average_decay, learning_rate_file, metrics_interval_steps = "adam", 0.9, None, 1
    num_epochs, cleanup_old_models = 3, {"keep_last_n": 1, "keep_best_n": 0}
"""


@pytest.fixture
def held_back(monkeypatch):
    """Holds back the write of epoch 2 until step 3 of epoch 3, then calls `action` in the writer's thread."""

    def install(action):
        reached, write, record = threading.Event(), trainer.write_checkpoint, Pass.record

        def slow(prefix, *arguments):
            if prefix.endswith(".002"):
                assert reached.wait(60), "the training waited for the write"
                action()
            write(prefix, *arguments)

        def counted(self, batch, values):
            record(self, batch, values)
            if self.title == "epoch 3 train" and self.result.steps == 3:
                reached.set()

        monkeypatch.setattr(trainer, "write_checkpoint", slow)
        monkeypatch.setattr(Pass, "record", counted)

    return install


def on_disk():
    records = read_metrics("out/model.metrics.jsonl")
    rates = read_history("out/model.learning_rates")
    return sorted(path.stem for path in Path("out").glob("*.index")), sorted(rates[max(rates)].scores), records[-1]


def test_training_goes_on_during_a_write_and_gives_the_same_bytes(project, held_back):
    project.configure(CLEANED)
    project.run("train", "++model", "whole/model")
    seen = []
    held_back(lambda: seen.append(on_disk()))
    project.run("train")
    ((checkpoints, scores, record),) = seen
    assert checkpoints == ["model.001"] and scores == ["train_error", "train_score"]
    assert (record.epoch, record.dataset) == (2, "train")
    assert outcome("out") == outcome("whole")


def test_a_failed_write_ends_the_job_and_nothing_is_written_after_it(project, held_back, monkeypatch):
    def fail():
        raise CheckpointError("out/model.002: cannot be written")

    project.configure(CLEANED)
    project.run("train", "++model", "whole/model")
    held_back(fail)
    assert "out/model.002: cannot be written" in project.error("train")
    checkpoints, scores, record = on_disk()
    assert checkpoints == ["model.001"] and "dev_score" not in scores and record.epoch == 2
    monkeypatch.setattr(trainer, "write_checkpoint", write_checkpoint)
    project.run("train")
    assert outcome("out") == outcome("whole")


def test_a_stop_whose_write_fails_is_an_error(project, monkeypatch):
    def fail(prefix, *_):
        raise CheckpointError(f"{prefix}: cannot be written")

    record = Pass.record
    monkeypatch.setattr(trainer, "write_checkpoint", fail)
    monkeypatch.setattr(Pass, "record", lambda *given: (record(*given), signal.raise_signal(signal.SIGTERM)))
    assert "model.001.step000001: cannot be written" in project.error("train")


def test_only_one_copy_waits_to_be_written(project, monkeypatch):
    waiting, most, write, parameters = [], [], trainer.write_checkpoint, Model.parameters

    def copied(model):
        waiting.append(1)
        most.append(len(waiting))
        return parameters(model)

    def slow(*arguments):
        threading.Event().wait(0.05)
        write(*arguments)
        waiting.pop()

    monkeypatch.setattr(Model, "parameters", copied)
    monkeypatch.setattr(trainer, "write_checkpoint", slow)
    project.run("train", "++save_interval_steps", 1, "++num_epochs", 1)
    assert len(most) > 4 and set(most) == {1} and not waiting


def test_another_error_waits_for_the_writes_and_stays_the_error():
    written = []
    with pytest.raises(KeyError), BackgroundWriter() as writer:
        writer.submit(lambda: (threading.Event().wait(0.05), written.append(1)))
        raise KeyError
    assert written == [1]
