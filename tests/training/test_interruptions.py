"""Signals, kills, damage and second jobs, in the middle of an epoch."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.interruptions import Killed, kill
from tests.paths import ROOT
from tfengine.checkpoints import checkpoint_files
from tfengine.checkpoints.learning_rate_file import read_history
from tfengine.monitoring.metrics_file import read_metrics

TOOLS = ROOT / "tools"
STATEFUL = """
    optimizer, batching, accum_grad_multiple_step, learning_rate_file = {"class": "adam"}, "random", 3, None
    network["hidden"].update(dropout=0.2, batch_norm=True)
    moving_average_decay, metrics_interval_steps = 0.9, 4
"""


def outcome(folder):
    history = read_history(f"{folder}/model.learning_rates")
    timed = re.compile("learning_rates|metrics|tensorboard")
    files = {path.name: path.read_bytes() for path in Path(folder).iterdir() if not timed.search(path.name)}
    records = read_metrics(f"{folder}/model.metrics.jsonl")
    figures = [(r.span, r.dataset, r.step, r.figures | {"frames_per_second": 0}) for r in records]
    return files, {epoch: (record.learning_rate, record.scores) for epoch, record in history.items()}, figures


@pytest.mark.parametrize(
    "extra",
    [
        'learning_rate_schedule = {"warmup_steps": 2, "decay": "cosine"}',
        'save_interval, chunking, seq_drop, num_epochs = 2, "5:3", 0.2, 3',
        'network["hidden"] = {"class": "linear", "n_out": 3, "activation": "tanh", "from": "data"}; batch_size = 23',
        'network["hidden"] = {"class": "rec", "n_out": 3, "initial_state": "keep_over_epoch", "from": "data"}'
        "; max_seqs = 1",
        'pretrain = {"construction_algo": lambda idx, net_dict: None if idx else '
        '{**net_dict, "hidden": {**net_dict["hidden"], "n_out": 2}}}',
    ],
    ids=["schedule", "chunks", "joined frames", "kept states", "pretraining"],
)
def test_signals_at_many_steps_change_nothing(project, stop, extra):
    project.configure(f"{STATEFUL}    {extra}")
    project.run("train", "++model", "whole/model")
    assert "stopped in epoch 1, after step 2. Run the same command" in stop(2).err
    assert "epoch 1 resumes after step 2" in stop(3, number=signal.SIGUSR1).out
    stop(4, number=signal.SIGINT)
    stop(2)
    project.run("train")
    assert outcome("out") == outcome("whole")


def test_a_signal_to_every_process_of_the_job(project, after_batches):
    project.configure(base=(TOOLS / "workloads" / "stateful.py").read_text())

    def signal_all():
        # as_dict gives None for a zombie that another test has left.
        workers = [child for child in psutil.Process().children() if child.as_dict(["cwd"])["cwd"] == os.getcwd()]
        assert len(workers) == 2
        for worker in workers:
            worker.terminate()
        assert not psutil.wait_procs(workers, timeout=0.3)[0]
        signal.raise_signal(signal.SIGTERM)

    after_batches(2, signal_all)
    assert project.attempt("train", "config.py").code == 75


def test_a_signal_during_evaluation(project, stop):
    project.configure(STATEFUL)
    steps = int(re.search(r"(\d+) steps", project.run("train", "++model", "whole/model").out)[1])
    assert "stopped after epoch 1, which is saved" in stop(steps + 1).err
    project.run("train")
    assert outcome("out") == outcome("whole")


def test_saving_by_steps_and_by_time_keeps_the_newest_two(project, after_batches):
    for name, overrides in {"steps": ("++save_interval_steps", 2), "time": ("++save_interval_seconds", 1e-9)}.items():
        after_batches(7, kill)
        with pytest.raises(Killed):
            project.run("train", "++model", f"{name}/model", "++max_seqs", 1, *overrides)
    assert sorted(path.name for path in Path("steps").glob("*.index")) == [
        f"model.001.step00000{n}.index" for n in (4, 6)
    ]
    assert sorted(path.name for path in Path("time").glob("*.index")) == [
        f"model.001.step00000{n}.index" for n in (5, 6)
    ]
    assert "pass ++load steps/model.001.step000006" in project.error("eval", "++model", "steps/model")
    assert "dev_score" in project.run("eval", "++load", "steps/model.001.step000006").out


def test_a_kill_between_any_two_writes_of_a_save(project, monkeypatch):
    """The folder is copied at each such moment, and training resumes in each copy."""
    project.configure(
        STATEFUL + "    cleanup_old_models = {'keep_last_n': 1, 'keep_best_n': 0}; save_interval_steps = 3"
    )
    copies, publish = [], checkpoint_files.publish

    def observed(scratch, path):
        if ".002" in path.name:
            copies.append(shutil.copytree("out", f"copy{len(copies)}"))
        publish(scratch, path)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint_files, "publish", observed)
        project.run("train")
    assert len(copies) >= 8
    for copy in copies[:8]:
        assert f"loaded {copy}/model.00" in project.run("train", "++model", f"{copy}/model").out
        assert outcome(copy) == outcome("out")


@pytest.mark.parametrize("ending", ["index", "data-00000-of-00001", "state.npz"])
def test_a_damaged_checkpoint_is_skipped(project, ending):
    project.configure(STATEFUL)
    project.run("train")
    whole, path = outcome("out"), Path(f"out/model.002.{ending}")
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 0xFF
    for damaged in (content, content[:40]):
        path.write_bytes(damaged)
        resumed = project.run("train")
        assert "out/model.002 is skipped" in resumed.err and "loaded out/model.001" in resumed.out
        assert outcome("out") == whole


def test_a_full_disk_leaves_the_newest_checkpoint(project):
    """A limit on the size of files stands in for the disk."""
    project.configure(STATEFUL + "    cleanup_old_models = {'keep_last_n': 1, 'keep_best_n': 0}")
    project.run("train", "++num_epochs", 1)
    before = outcome("out")[0]
    command = f"trap '' XFSZ; ulimit -f 4; exec {sys.executable} -m tfengine config.py"
    failed = subprocess.run(["sh", "-c", command], capture_output=True, text=True, check=False)
    assert failed.returncode == 1 and "error: out/model.002: cannot be written" in failed.stderr
    assert outcome("out")[0] == before
    assert "loaded out/model.001" in project.run("train").out


def test_a_lost_rate_file_comes_back_from_the_checkpoint(project):
    project.configure(
        STATEFUL + '    learning_rate_control, newbob_relative_error_threshold, num_epochs = "newbob", -0.5, 4'
    )
    project.run("train", "++model", "whole/model")
    project.run("train", "++num_epochs", 3)
    os.remove("out/model.learning_rates")
    project.run("train")
    assert outcome("out") == outcome("whole")


def test_a_changed_setup_is_named(project, stop):
    stop(2)
    project.configure('network["hidden"]["dropout"] = 0.1')
    warning = stop(1, "++max_seqs", 3).err
    assert "max_seqs: 4 -> 3" in warning and "network/hidden/dropout: not set -> 0.1" in warning
    assert "starts over" not in warning
    warning = project.run("train", "++max_seqs", 3, "++batching", "reverse").err
    assert "batching: not set -> 'reverse'" in warning and "epoch 1 train starts over" in warning


STUCK = """
    import time, tensorflow as tf

    def wait(x):
        print("stuck", flush=True)
        time.sleep(1000)

    network["slow"] = {"class": "eval", "from": "hidden"}
    network["slow"]["eval"] = lambda source, **_: source(0) + 0 * tf.numpy_function(wait, [source(0)], tf.float32)
    network["output"]["from"], stall_warning_seconds = config.value("last", "slow"), 0.5
"""


@pytest.mark.parametrize("ending", ["two interrupts", "kill"])
def test_a_stuck_job_says_where_and_holds_its_lock_until_it_ends(project, ending):
    project.configure(STUCK)
    command = [sys.executable, "-m", "tfengine", "config.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as job:
        try:
            lines = iter(job.stdout)
            assert "in wait: time.sleep(1000)" in next(
                line for line in lines if "config.py:" in line and "wait" in line
            )
            assert f"is in use by another job (process {job.pid} on " in project.error("train", "++last", "hidden")
            if ending != "kill":
                job.send_signal(signal.SIGINT)
                assert "Ctrl-C again" in next(line for line in lines if "SIGINT" in line)
                job.send_signal(signal.SIGINT)
                assert job.wait(30) == 130
        finally:
            job.kill()
    project.run("train", "++last", "hidden")
    assert not list(Path("out").glob(".*"))


def test_a_slow_dataset_is_named(project):
    project.configure("""
        import time

        def slow(seq, **_):
            time.sleep(0.1)
            return seq

        train, dev = {"class": "PostprocessingDataset", "dataset": train, "map_seq": slow}, None
        stall_warning_seconds, num_epochs = 0.05, 1
    """)
    warning = project.run("train").err
    assert re.search(r'epoch 1 train, step 1: has waited \d+ s for the next batch of dataset "train"', warning)
    assert "in slow: time.sleep(0.1)" in warning


@pytest.mark.parametrize(
    ("command", "key", "name"), [("forward", "output_file", "out.hdf"), ("search", "search_output_file", "out.txt")]
)
def test_inference_goes_on_after_a_kill(project, after_batches, command, key, name):
    project.configure("""
        extern_data["classes"]["dim"], eval = 8, {"class": "HDFDataset", "files": ["data/seq2seq-train.hdf"]}
        network["output"]["loss"], allow_random_model_init, max_seqs = "ctc", True, 1
    """)
    whole = project.run(command, f"++{key}", f"whole-{name}")
    steps = int(re.search(r"(\d+) steps", whole.out)[1])

    def killed(count):
        after_batches(count, kill)
        with pytest.raises(Killed):
            project.run(command, f"++{key}", name)
        assert not Path(name).exists()

    killed(4)
    journal = Path(f".{name}.journal")
    os.truncate(journal, journal.stat().st_size - 5)
    killed(3)
    shutil.copy(journal, ".other.journal")
    resumed = project.run(command, f"++{key}", name).out
    assert "resumes after batch 4" in resumed and f" {steps - 4} steps" in resumed
    assert re.findall(r"token error \S+", resumed) == re.findall(r"token error \S+", whole.out)
    assert Path(name).read_bytes() == Path(f"whole-{name}").read_bytes() and not journal.exists()
    assert "exists" in project.error(command, f"++{key}", name)
    assert "random_seed: 42 -> 1" in project.run(command, f"++{key}", "other", "++random_seed", 1).err


def test_a_users_random_ops_follow_seed_and_step(project):
    project.configure("""
        import tensorflow as tf

        def noise(source, **_):
            def add(turn, x):
                return turn + 1, x + tf.one_hot(turn, 6) * tf.random.uniform([])

            return tf.while_loop(lambda turn, _: turn < 6, add, (0, source(0) * 0))[1]

        network, eval = {"output": {"class": "eval", "eval": noise, "from": "data"}}, dev
        allow_random_model_init, max_seqs = True, 1
    """)
    import h5py

    drawn = []
    for number, seed in enumerate((1, 1, 2)):
        project.run("forward", "++output_file", f"{number}.hdf", "++random_seed", seed)
        with h5py.File(f"{number}.hdf") as file:
            drawn.append(np.unique(file["inputs"][...]).tolist())
            assert len(drawn[-1]) == 6 * len(file["seqTags"])
    assert drawn[0] == drawn[1] != drawn[2]


@pytest.mark.parametrize(("tool", "options"), [("kill_training", ["--kills", "3"]), ("leak_check", ["--epochs", "15"])])
def test_the_short_form_of_a_tool(tool, options):
    done = subprocess.run([sys.executable, TOOLS / f"{tool}.py", *options], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
