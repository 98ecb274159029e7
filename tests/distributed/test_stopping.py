"""Signals and bad steps among several ranks."""

import re
from pathlib import Path

import pytest

from tfengine.checkpoints.learning_rate_file import read_history
from tfengine.monitoring.metrics_file import read_metrics

SIGNALLED = """
import os, signal
optimizer, batching, max_seqs, learning_rate_file = "adam", "random", 2, None
network["hidden"].update(dropout=0.2, batch_norm=True)

def startup_callback(config):
    from tfengine.runtime.passes import Pass
    record = Pass.record

    def signalling(self, batch, values):
        record(self, batch, values)
        if self.result.steps == config.int("stop_at", 0) and config.rank == 1:
            os.kill(os.getppid() if config.bool("from_outside", False) else os.getpid(), signal.SIGUSR1)

    Pass.record = signalling
"""


def files(folder):
    found = {path.name: path.read_bytes() for path in Path(folder).glob("model.0*")}
    records = read_metrics(f"{folder}/model.metrics.jsonl")
    found["figures"] = [(record.step, record.figures | {"frames_per_second": 0}) for record in records]
    return found, [record.scores for record in read_history(f"{folder}/model.learning_rates").values()]


def test_a_signal_to_one_rank_stops_all_and_the_job_resumes_exactly(project, ranks):
    options = {"reduce_type": "param", "param_sync_step": 2} if ranks.transport == "horovod" else {}
    smooth = 'moving_average_decay, learning_rate_schedule = 0.9, {"warmup_steps": 2, "decay": "cosine"}'
    project.configure(f"{SIGNALLED}distributed = {options}\n{smooth}")
    ranks.run(2, "train", "++model", "whole/model")
    output = ranks.finish(job := ranks.start(2, "train", "++stop_at", 2))
    assert job.returncode == 75, output
    assert output.count("stopped in epoch 1, after step") == 1
    assert "epoch 1 resumes after step" in ranks.run(2, "train")
    assert files("out") == files("whole")


@pytest.mark.parametrize("ranks", ["tcp"], indirect=True)
def test_a_signal_to_the_supervisor_and_another_number_of_ranks(project, ranks):
    project.configure(
        f"{SIGNALLED}learning_rate, network['hidden']['dropout'], network['hidden']['batch_norm'] = 0, 0, False"
    )
    whole = project.run("train", "++model", "whole/model", "++learning_rate_file", "None").out
    output = ranks.finish(job := ranks.start(2, "train", "++stop_at", 1, "++from_outside", True))
    assert job.returncode == 75 and "stopped" in output, output
    resumed = project.run("train")
    assert "ranks: 2 -> 1" in resumed.err
    assert re.findall(r"epoch 2 train: [^|]*", resumed.out) == re.findall(r"epoch 2 train: [^|]*", whole)
    assert f"{read_history('out/model.learning_rates')[1].scores['train_score']:.4f}" in whole


def test_all_ranks_skip_a_step_that_is_bad_on_one(project, ranks):
    project.configure("""
        formula = "source(0) / tf.where(self.network.global_train_step > 0, 1.0, 1.0 - rank)"
        formula = formula.replace("rank", str(config.rank))
        network["spoilt"] = {"class": "eval", "eval": formula, "from": "hidden"}
        network["output"]["from"], distributed, max_nonfinite_steps = "spoilt", {}, 1
    """)
    output = ranks.run(2, "train")
    assert 'layer "spoilt", epoch 1 train, step 1: its output is not finite' in output and "nan" not in output
