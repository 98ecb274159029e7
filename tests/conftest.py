import os
import re
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests import overhead

overhead.speed_up_subprocesses()
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Tests replace parts of the engine, which the cache cannot see. Its own tests switch it on, in a folder of theirs.
os.environ["TFENGINE_GRAPH_CACHE"] = "0"

DATA = Path(__file__).parent / "conformance" / "data"

BASE_CONFIG = """\
extern_data = {"data": {"dim": 6}, "classes": {"dim": 5, "sparse": True}}
train = {"class": "HDFDataset", "files": ["data/frames-train.hdf"]}
dev = {"class": "HDFDataset", "files": ["data/frames-dev.hdf"]}
batch_size, max_seqs, num_epochs, learning_rate = 70, 4, 2, 0.01
model, learning_rate_file = "out/model", "out/rates"
network = {
    "hidden": {"class": "conv", "filter_size": (3,), "padding": "same", "n_out": 4, "from": "data"},
    "output": {"class": "softmax", "loss": "ce", "from": "hidden"},
}
"""


@dataclass
class Outcome:
    code: int
    out: str
    err: str


class Project:
    """A user's folder, with a config and small HDF files. Commands run in this process."""

    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys
        (folder / "data").symlink_to(DATA)
        self.configure()

    def configure(self, extra="", *, base=BASE_CONFIG):
        (self.folder / "config.py").write_text(base + textwrap.dedent(extra))

    def attempt(self, *arguments):
        from tfengine.cli.main import main

        self._capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return Outcome(code, *self._capsys.readouterr())

    def run(self, command, *overrides):
        outcome = self.attempt(command, "config.py", *overrides)
        assert outcome.code == 0, outcome.err
        return outcome

    def error(self, command, *overrides):
        """The message of a command that has to fail with one short error."""
        outcome = self.attempt(command, "config.py", *overrides)
        assert outcome.code == 1
        assert "Traceback" not in outcome.err and "--debug" not in outcome.err, outcome.err
        message = outcome.err[outcome.err.index("error: ") :]
        assert len(message.splitlines()) <= 5, message
        return message

    def checkpoint(self, prefix):
        import tensorflow as tf

        reader = tf.train.load_checkpoint(str(self.folder / prefix))
        return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path, capsys)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with overhead.importing_tests():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    """Show what a process that failed or timed out has printed. Its exception names only the command."""
    report = yield
    if call.excinfo and call.excinfo.errisinstance((subprocess.CalledProcessError, subprocess.TimeoutExpired)):
        for name in ("stdout", "stderr"):
            if printed := getattr(call.excinfo.value, name):
                text = printed.decode(errors="replace") if isinstance(printed, bytes) else printed
                report.sections.append((f"{name} of the process", text))
    return report


# Slow variants of tests that `make test` runs in another form. Only `make test-all` runs these.
THOROUGH = re.compile(
    r"test_the_conformer_learns|test_the_short_form\w+\[kill"
    r"|(test_one_rank_in_trouble|test_rank_0_keeps|test_the_epoch_ends|test_all_ranks_skip)\w+\[.*tcp"
    r"|(test_a_signal_to_one_rank|test_horovod_keys|test_averaging_after_each)\w+\[tcp"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if THOROUGH.match(item.name):
            item.add_marker(pytest.mark.thorough)
