"""Which cards a job opens, and how its gradients travel, on the mock GPUs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tfengine.commands.doctor import checks
from tfengine.commands.doctor.results import CheckResult

BIN = Path(sys.executable).parent
TRAIN = [BIN / "tfengine", "train", "config.py"]

# Building a loop starts TensorFlow's eager runtime, which opens every card that it can see.
UNTIL_THE_FIRST_STEP = """
import os
network["hidden"] = {"class": "rec", "unit": "gru", "n_out": 4, "from": "data"}

def startup_callback(config):
    from tfengine.training.update import exchange
    from tfengine.runtime.model import Model

    def stop(model, *_):
        sums = [op for op in model.graph.get_operations() if op.type == "TfengineNcclAllReduce"]
        is_chain = all(before in after.control_inputs for before, after in zip(sums, sums[1:]))
        print(f"first step, with {len(sums)} sums by NCCL {'in a row' if is_chain else 'in any order'}", flush=True)
        model.context.close()
        os._exit(0)

    Model.run, exchange._BUCKET_FLOATS = stop, 50
"""


@pytest.fixture
def run(project, mock_gpus):
    project.configure(UNTIL_THE_FIRST_STEP)

    def output_of(*command, status=0, **variables):
        environment = {**os.environ, **mock_gpus, **variables}
        done = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    return output_of


@pytest.fixture(scope="module")
def mock_nccl(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("nccl"), Path(__file__).with_name("mock_nccl.cc")
    subprocess.run(["g++", "-shared", "-fPIC", source, "-o", folder / "libnccl.so.2"], check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


def opened_cards(output):
    return sorted(map(int, re.findall(r"\[mock\] opens card (\d)", output)))


def assert_one_card_each(output):
    assert opened_cards(output) == [0, 1, 2, 3], output
    assert output.count("first step") == 4
    assert sorted(re.findall(r"rank (\d) of 4 on \S+: device GPU \1 ", output)) == list("0123")


def test_four_ranks_take_one_card_each_and_sum_through_nccl_in_one_order(run, mock_nccl):
    """The ranks take NCCL only if our op has given them the right test sum."""
    output = run(*TRAIN, "--nproc", "4", **mock_nccl)
    assert_one_card_each(output)
    assert output.count("transport NCCL for gradients, TCP for the rest") == 4 and "warning:" not in output
    (count,) = set(re.findall(r"first step, with (\d+) sums by NCCL in a row", output))
    assert int(count) > 1


def test_four_ranks_of_horovodrun_take_one_card_each(run):
    output = run(BIN / "horovodrun", "-np", "4", *TRAIN)
    assert_one_card_each(output)
    assert output.count("transport Horovod with Gloo") == 4


def test_ranks_that_share_a_card_go_on_without_nccl_and_say_why(run, mock_nccl):
    output = run(*TRAIN, "--nproc", "2", MOCK_GPUS="1", MOCK_NCCL_FAILS="1", **mock_nccl)
    assert opened_cards(output) == [0, 0] and output.count("first step, with 0 sums") == 2
    assert len(re.findall("warning: gradients go through host memory.*ncclCommInitRank: invalid usage", output)) == 1


@pytest.mark.parametrize(
    ("extra", "variables", "cards", "device"),
    [
        ("", {"CUDA_VISIBLE_DEVICES": "5,7", "MOCK_GPUS": "2"}, [0], "GPU 5"),
        ('tf_session_opts = {"gpu_options": {"visible_device_list": "2"}}', {}, [2], "GPU 2"),
        ("import tensorflow as tf\ntf.config.list_logical_devices()", {}, [0], "GPU 0"),
        ('import tensorflow as tf\nscale = tf.constant(2.0) * 2\ndevice = "cpu"', {}, [], "CPU"),
        ('device = ["cpu"][0]', {}, [], "CPU"),
        ("", {"CUDA_VISIBLE_DEVICES": ""}, [], "CPU"),
    ],
    ids=["visible devices", "session options", "eager config", "eager on the CPU", "computed CPU", "none visible"],
)
def test_one_process_opens_its_own_card_or_none(project, run, extra, variables, cards, device):
    project.configure(UNTIL_THE_FIRST_STEP + extra)
    output = run(*TRAIN, **variables)
    assert opened_cards(output) == cards and f"device: {device}" in output and "first step" in output, output


@pytest.mark.parametrize(("device", "cards"), [(None, [0]), ("cpu", [])])
def test_the_python_api_opens_one_card_or_none(run, device, cards):
    keys = "{key: value for key, value in runpy.run_path('config.py').items() if key[0] != '_' and key != 'os'}"
    output = run(sys.executable, "-c", f"import runpy, tfengine; tfengine.train({keys} | dict(device={device!r}))")
    assert opened_cards(output) == cards and "first step" in output


def test_a_job_on_the_cpu_leaves_the_gpus_visible_to_its_caller(project, run):
    project.configure('network["hidden"] = {"class": "rec", "unit": "gru", "n_out": 4}\ndevice, num_epochs = "cpu", 1')
    program = """
import numpy as np, tensorflow as tf, tfengine
tfengine.train("config.py")
tfengine.load("config.py").predict(np.ones((2, 6), "float32"))
print("afterwards", flush=True)
assert len(tf.config.list_logical_devices("GPU")) == 4
"""
    during, _, afterwards = run(sys.executable, "-c", program).partition("afterwards")
    assert (opened_cards(during), opened_cards(afterwards)) == ([], [0, 1, 2, 3])


def test_a_driver_without_a_usable_gpu_gets_a_warning_unless_the_cpu_is_asked_for(project, monkeypatch):
    (project.folder / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", f"{project.folder}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert re.search(r"warning: .*NVIDIA driver.*extra \"gpu\"", project.run("train", "++num_epochs", 1).err)
    assert "NVIDIA" not in project.run("eval", "++num_epochs", 1, "++device", "cpu").err
    assert 'extra "gpu"' in project.error("eval", "++device", "gpu")


def test_the_doctor_gives_a_remedy_for_cards_that_crash(project, monkeypatch, mock_gpus):
    """The first kernel on a mock GPU is a segmentation fault, as with a bad driver."""
    for name, value in {**mock_gpus, "MOCK_GPUS": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(checks, "_check_transports", lambda _: [CheckResult("all-reduce", "left out")])
    outcome = project.attempt("doctor")
    assert outcome.code == 1 and "GPU 0 (" in outcome.out
    assert re.search(r"FAILED +device +its process crashed with SIG\w+\n +Update the NVIDIA driver", outcome.out)
    assert re.search("FAILED +training", outcome.out) and "checks failed" in outcome.out
