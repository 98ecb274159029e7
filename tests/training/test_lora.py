"""Fine-tuning with LoRA and AdamW from end to end, and checkpoints that leave their frozen variables to the base."""

import contextlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.paths import ROOT
from tfengine.checkpoints.checkpoint_files import write_checkpoint
from tfengine.checkpoints.weights.base_note import BaseVariable, read_base_note
from tfengine.cli.main import main
from tfengine.errors import CheckpointError

NETWORK = """\
columns = {
    "data": {"column": "text", "vocab": {"class": "CharacterTargets", "labels": list("abc")}},
    "classes": {"column": "words", "vocab": {"labels": ["</s>", "x", "y"], "seq_postfix": [0]}},
}
train = dev = {"class": "ManifestDataset", "path": "rows.csv", "columns": columns}
sources = ["prev:state", "prev:embed", "base:summary"]
step = {
    "state": {"class": "linear", "activation": "tanh", "n_out": 6, "from": sources},
    "prob": {"class": "softmax", "target": "classes", "loss": "ce", "dropout": 0.1, "from": "state"},
    "output": {"class": "choice", "target": "classes", "beam_size": 2, "initial_output": 0, "from": "prob"},
    "embed": {"class": "linear", "n_out": 3, "from": "output"},
    "end": {"class": "compare", "value": "end_label", "from": "output"},
}
network = {
    "embed": {"class": "linear", "n_out": 4, "from": "data"},
    "hidden": {"class": "linear", "activation": "relu", "n_out": 5, "from": "embed"},
    "summary": {"class": "reduce", "mode": "max", "axis": "T", "from": "hidden"},
    "output": {"class": "rec", "from": [], "target": "classes", "max_seq_len": 4, "unit": step},
    "best": {"class": "decide", "from": "output"},
}
model, batch_size, max_seqs, num_epochs, learning_rate, optimizer = "out/model", 100, 1, 3, 0.05, "adamw"
"""
TUNING = """\
preload_from_files = {"base": {"filename": "base", "init_for_train": True}}
preload_from_files["base"]["ignore_params_prefixes"] = ["output/rec/prob/"]
lora = {"rank": 2, "alpha": 6, "also_train": "prob"}
save_interval_steps = 2
"""
ADAPTED = ["hidden/W", "output/rec/state/W"]


@pytest.fixture(scope="module")
def tuned_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    with contextlib.chdir(folder):
        Path("rows.csv").write_text("text,words\nab,x y\nc,y\nbbc,y y x\na,x\nca,y x\n")
        Path("config.py").write_text(NETWORK)
        assert main(["config.py", "++task", "initialize_model", "++model", "base"]) == 0
        Path("config.py").write_text(NETWORK + TUNING)
        assert main(["train", "config.py"]) == 0
    return folder


@pytest.fixture
def tuned(project, tuned_folder):
    shutil.copytree(tuned_folder, project.folder, dirs_exist_ok=True)
    return project


def merged(project, prefix):
    """The whole model of a checkpoint, by the formula of LoRA."""
    values = project.checkpoint("base") | project.checkpoint(prefix)
    for name in ADAPTED:
        values[name] = values[name] + 6 / 2 * values[f"{name}/lora_left"] @ values[f"{name}/lora_right"]
    return {name: value for name, value in values.items() if "/lora_" not in name and name != "global_step"}


def assert_exports(project, expected, *overrides):
    project.run("export", "--format", "safetensors", "-o", "whole.safetensors", "--overwrite", *overrides)
    found = load_file("whole.safetensors")
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, atol=1e-6, err_msg=name)


def test_a_checkpoint_holds_only_what_trains_and_every_task_gets_the_merged_model(tuned):
    adapters = {f"{name}/lora_{part}" for name in ADAPTED for part in ("left", "right", "scale")}
    assert tuned.checkpoint("out/model.003").keys() == {
        *adapters,
        "output/rec/prob/W",
        "output/rec/prob/b",
        "global_step",
    }
    whole = merged(tuned, "out/model.003")
    assert all(np.abs(whole[name] - tuned.checkpoint("base")[name]).max() > 0.05 for name in ADAPTED)
    assert_exports(tuned, whole)
    assert "checkpoint out/model.003 fits the network" in tuned.run("check").out

    def results():
        score = re.search(r"dev_score (\S+),", tuned.run("eval").out)[1]
        best = json.loads(tuned.run("predict", "--json", "bbc").out)["hypotheses"]
        return [entry["text"] for entry in best], [float(score), *(entry["score"] for entry in best)]

    texts, scores = results()
    write_checkpoint("merged", whole, 0)
    tuned.configure('load = "merged"', base=NETWORK)
    assert results() == (texts, pytest.approx(scores, abs=2e-4))


def test_another_alpha_is_refused_for_the_trained_model(tuned):
    tuned.configure("lora['alpha'] = 12", base=NETWORK + TUNING)
    assert 'out/model.003: was trained with "rank": 2 and "alpha": 6' in tuned.error("predict", "a")


def test_a_kill_changes_nothing_and_cleanup_leaves_no_file_behind(tuned, killed):
    cleanup = {"keep_last_n": 1, "keep_best_n": 0, "keep": []}
    tuned.configure(f"model, cleanup_old_models = 'again/model', {cleanup}", base=NETWORK + TUNING)
    killed(14, "train")
    assert "epoch 2 resumes after step" in tuned.run("train").out
    files = sorted(path.name for path in Path("again").glob("model.0*"))
    assert files == sorted(path.name for path in Path("out").glob("model.003*")) and "model.003.base.json" in files
    assert all(Path("again", name).read_bytes() == Path("out", name).read_bytes() for name in files)


def test_an_average_is_that_of_the_merged_weights(tuned):
    tuned.run("average", "--last", 3)
    models = [merged(tuned, f"out/model.00{epoch}") for epoch in (1, 2, 3)]
    assert "hidden/W" not in tuned.checkpoint("out/model.average")
    mean = {name: np.mean([model[name] for model in models], 0) for name in models[0]}
    assert_exports(tuned, mean, "++load_epoch", "average")


def test_the_base_may_move_but_not_change_or_vanish(tuned):
    base = {name: value for name, value in tuned.checkpoint("base").items() if name != "global_step"}
    write_checkpoint("moved", base, 0)
    Path("base.index").unlink()
    for command in (["predict", "a"], ["train", "++num_epochs", 4]):
        message = tuned.error(*command)
        assert "out/model.003: holds only what was trained, and needs its base model base." in message
        assert "no file base.index" in message
    tuned.configure('preload_from_files["base"]["filename"] = "moved"', base=NETWORK + TUNING)
    tuned.run("predict", "a")
    base["hidden/b"][0] += 1e-6
    write_checkpoint("moved", base, 0)
    assert 'from another base model: "hidden/b" has other values now' in tuned.error("predict", "a")
    tuned.configure(base=NETWORK)
    assert 'No key of the config supplies "' in tuned.error("predict", "a")
    Path("out/model.003.base.json").unlink()
    assert "Restore the file out/model.003.base.json" in tuned.error("predict", "a")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("lora['alpha'], num_epochs = 2, 4", "lora/alpha: 6 -> 2"),
        ("lora['rank'] = 0", 'key "lora": entry "rank": must be at least 1'),
        ("model = 'new/model'; del lora['also_train']", 'Add "output/prob" to the entry "also_train"'),
        (
            "model = 'new/model'; preload_from_files['base']['filename'] = 'out/model.003'",
            "Export the model with --format safetensors, and load that file",
        ),
    ],
)
def test_what_would_train_a_wrong_model_is_refused(tuned, change, message):
    tuned.configure(change, base=NETWORK + TUNING)
    assert message in tuned.error("train")


def test_a_preload_may_not_replace_an_adapted_weight(tuned):
    entry = {"filename": "base", "ignore_params_prefixes": ["output/"]}
    tuned.configure(f"preload_from_files['again'] = {entry}", base=NETWORK + TUNING)
    assert 'would replace "hidden/W", which out/model.003 has trained' in tuned.error("predict", "a")


def test_a_layer_that_is_frozen_at_first_is_saved_once_it_has_changed(tuned):
    keys = "lora, frozen_layers, model, num_epochs = None, ['embed', 'hidden'], 'new/model', 1\n"
    tuned.configure(keys, base=NETWORK + TUNING)
    tuned.run("train")
    assert {name.rpartition("/")[0] for name in read_base_note("new/model.001").variables} == {
        "embed",
        "hidden",
        "output/rec/embed",
    }
    tuned.run("train", "++frozen_layers", "embed", "++num_epochs", 2)
    assert "hidden/W" in tuned.checkpoint("new/model.002") and "embed/W" not in tuned.checkpoint("new/model.002")


def test_a_whole_checkpoint_needs_no_base(tuned):
    keys = "save_frozen_layers, best_epoch_measure, model, num_epochs = True, 'dev_wer', 'new/model', 1"
    tuned.configure(keys, base=NETWORK + TUNING)
    epoch = json.loads(tuned.run("train", "--json").out)["epochs"][-1]
    Path("base.index").unlink()
    tuned.run("search", "++search_data", "dev", "++search_output_file", "found.txt", "++search_output_layer", "best")
    assert json.loads(tuned.attempt("score", "found.txt", "config.py", "--json").out)["wer"] == epoch["dev_wer"]


def test_the_stored_note_opens(tmp_path):
    shutil.copy(ROOT / "tests/fixtures/base-format-1.json", tmp_path / "model.base.json")
    note = read_base_note(str(tmp_path / "model"))
    assert note.source == "old/model.020" and note.variables == {"in/W": BaseVariable.of(np.eye(2, 3))}
    for text, message in [('{"format": 2}', "from a newer tfengine"), ('{"format": 1, "variables": 3}', "is damaged")]:
        (tmp_path / "model.base.json").write_text(text)
        with pytest.raises(CheckpointError, match=message):
            read_base_note(str(tmp_path / "model"))
