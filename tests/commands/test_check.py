import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import DATA
from tests.paths import ROOT
from tfengine.checkpoints.weights.bundle_index import stored_shapes
from tfengine.errors import CheckpointError

WORKLOADS = ROOT / "tools" / "workloads"
FAULTY = """\
extern_data = {"data": {"dim": 7}, "classes": {"dim": 5, "sparse": True}}
train = {"class": "HDFDataset", "files": ["data/frames-train.hdf"]}
dev = {"class": "HDFDatset"}
batch_size = 0
max_seqs = "many"
optimizer = {"class": "adamm"}
dry_run = True
network = {
    "a": {"class": "linear", "n_out": 3,
          "activaton": "tanh",
          "with_bias": 7},
    "b": {"class": "lineer", "from": ["a", "c"]},
    "c": {"class": "split_dims", "axis": "F", "dims": (2, 2)},
    "loop": {"class": "rec", "from": "data", "is_output_layer": True, "unit": {
        "output": {"class": "copy", "from": "prev:outpt"}}},
    "output": {"class": "softmax", "loss": "ce", "from": "b"},
}
"""


def check(project, *arguments):
    outcome = project.attempt("check", "config.py", "--json", *arguments)
    report = json.loads(outcome.out)
    assert outcome.code == (not report["ok"]) == bool(report["faults"])
    return report


def test_all_errors_are_reported_at_once_with_their_lines(project):
    project.configure(base=FAULTY)
    found = {error["line"]: error["message"] for error in check(project)["faults"]}
    expected = {1: "(6,)", 3: "HDFDataset", 4: "batch_size", 5: "max_seqs", 6: '"adam"', 7: "dry_run"}
    expected |= {10: '"activation"', 11: "with_bias", 12: '"linear"', 13: "does not split", 15: '"outpt"'}
    assert sorted(found) == sorted(expected)
    for line, words in expected.items():
        assert words in found[line]
    outcome = project.attempt("check", "config.py")
    assert outcome.err.count("error: config.py:") == len(expected) and "11 errors" in outcome.out


@pytest.mark.parametrize(("text", "line"), [("a = 1\nb = (", 2), ("a = 1\n\nb = c", 3)])
def test_a_config_that_does_not_run(project, text, line):
    project.configure(base=text)
    assert [error["line"] for error in check(project)["faults"]] == [line]


def test_layers_are_listed_for_training_and_search_without_tensorflow(tmp_path):
    program = (
        "import sys; from tfengine.cli.main import main; main(sys.argv[1:]); assert 'tensorflow' not in sys.modules"
    )
    command = [sys.executable, "-c", program, "check", WORKLOADS / "g2p_transformer.py", "--json"]
    report = json.loads(subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout)
    assert report["ok"] and "was not compared" in report["notes"][0]
    for mode, place in (("training", "moved out"), ("search", "in loop")):
        rows = {row["name"]: row for row in report["networks"][mode]}
        assert rows["output/prob"]["place"] == place and rows["encoder"]["place"] is None
        assert rows["output/prob"]["parameters"] == 193 * 40
        assert rows["encoder"]["axes"] == ["B", "data:time", "letters:feature(192)"]
    assert not list(tmp_path.iterdir())


def test_unused_layers_and_keys_are_listed(project):
    project.configure("""
        network["spare"] = {"class": "subnetwork", "subnetwork": {"output": {"class": "copy"}}}
        network["scaled"] = {"class": "eval", "eval": "source(0) * self.network.get_config().typed_value('factor')"}
        network["hidden"]["from"] = "scaled"
        factor, truncation, learning_rat = 2, -1, 0.1
        print("noise")
    """)
    report = check(project, "++widht", 3)
    assert ["++widht has no effect" in error["message"] for error in report["faults"]] == [True]
    assert [entry["layer"] for entry in report["unused_layers"]] == ["spare"]
    assert [entry["key"] for entry in report["unused_keys"]] == ["truncation", "learning_rat"]


def test_the_checkpoint_is_compared_variable_by_variable(project):
    project.run("train")
    assert "checkpoint out/model.002 fits the network" in check(project)["notes"]
    project.configure("network['hidden'] |= {'n_out': 9, 'with_bias': True}")
    messages = " ".join(error["message"] for error in check(project)["faults"])
    assert all(f'"{name}"' in messages for name in ("hidden/W", "hidden/bias", "output/W"))


def test_every_epochs_network_is_checked(project):
    project.configure("""
        def get_network(epoch):
            return {**network, "hidden": {"class": "linear", "n_out": 3, "activation": "tan h" if epoch == 3 else None}}
        num_epochs = 5
    """)
    assert [error["message"][:23] for error in check(project)["faults"]] == ['epoch 3: layer "hidden"']


def test_an_index_is_read_as_tensorflow_reads_it(project):
    import numpy as np
    import tensorflow as tf

    from tfengine.checkpoints.checkpoint_files import write_checkpoint

    write_checkpoint("many", {f"layer{n}/{'x' * 200}": np.zeros([n % 3, 200][: n % 4], "f") for n in range(1500)}, 0)
    for prefix in ("many", str(DATA / "seq2seq-lm")):
        assert stored_shapes(prefix) == {name: tuple(shape) for name, shape in tf.train.list_variables(prefix)}
    Path("many.index").write_bytes(Path("many.index").read_bytes()[5000:])
    with pytest.raises(CheckpointError, match="damaged"):
        stored_shapes("many")


DECODER = """
    unit = {
        "prob": {"class": "softmax", "target": "classes", "loss": "ce", "from": "prev:output"},
        "output": {"class": "choice", "target": "classes", "beam_size": 2, "initial_output": 0, "from": "prob"},
        "end": {"class": "compare", "value": 0, "from": "output"},
    }
    network = {"output": {"class": "rec", "from": [], "target": "classes", "max_seq_len": 5, "unit": unit}}
"""


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ('del unit["output"]["initial_output"]', 'layer "output/output" (choice), option "initial_output": missing'),
        ('unit["output"]["initial_output"] = "apply(0)"', '"apply(0)" is not supported'),
        ('unit["output"]["scheduled_sampling"] = {"gold_mixin": 0.2}', "gold_mixin_prob"),
        ('unit["end"] = {"class": "copy", "from": "prob"}', "True or False for each sequence"),
        ('unit["end"] = {"class": "eval", "eval": "source(1)", "from": "prob"}', "there is no source(1)"),
        ('unit["prob"]["reuse_params"] = "nothing"', 'option "reuse_params"'),
        ('network["output"]["max_seq_len"] = "max_len_frm(3)"', '"max_len_frm" is unknown'),
        ('network["#config"] = {"optimizer": {"class": "adamm"}}', '"adam"'),
        ('preload_from_files = {"a": {"filename": "a", "prefix": "z", "init_for_train": True}}', "no variable has"),
    ],
)
def test_errors_that_training_would_meet_later_are_reported(project, change, words):
    project.configure(f"{DECODER}    {change}")
    assert words in " ".join(error["message"] for error in check(project)["faults"])


@pytest.mark.parametrize(
    "change",
    [
        "del train",
        'dev = "missing.hdf"',
        'load = "missing/model.001"',
        "start_epoch = 4",
        'preload_from_files = {"a": {"filename": "missing/model.001", "init_for_train": True}}',
        'batching = "shuffled"',
        'chunking = "ten"',
        'batch_size = {"dta": 50}',
        "min_seq_length = 1000",
        'network["hidden"]["trainable"] = network["output"]["trainable"] = False',
        'dynamic_learning_rate = {"intervall": 5, "decay": 0.9}',
        'mixed_precision, gradient_nan_inf_filter = "float16", True',
        'mixed_precision, native_kernels = "float16", True',
        'model = "config.py/model"',
        'log = "config.py"',
        'learning_rate_file = "damaged"; open("damaged", "w").write("{1: Epoch")',
    ],
)
def test_what_train_refuses_is_an_error(project, change):
    project.configure(change)
    assert check(project)["faults"] and not Path("out").exists()
    project.error("train")


def test_a_network_that_is_written_for_one_task_is_checked_for_that_task(project):
    project.configure("""
        source = "prob" if config.value("task", "train") == "search" else "data:classes"
        step = {
            "prob": {"class": "softmax", "target": "classes", "loss": "ce", "from": "data:source"},
            "output": {"class": "choice", "target": "classes", "beam_size": 2, "from": config.value("from", source)},
        }
        network = {"output": {"class": "rec", "from": "data", "unit": step}}
    """)
    assert "Check again with ++task search" in project.run("check").out
    project.run("check", "++task", "search")
    assert project.attempt("check", "config.py", "++task", "search", "++from", "data:classes").code == 1
