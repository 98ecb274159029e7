"""Networks that change from epoch to epoch, and variables that come from other checkpoints."""

import shutil

import numpy as np
import pytest

from tests.networks import assert_close
from tfengine.checkpoints.checkpoint_files import write_checkpoint
from tfengine.checkpoints.learning_rate_file import read_history
from tfengine.config.pretraining import Pretraining
from tfengine.errors import OptionError

GROWING = """
network["hidden"] = {"class": "rec", "unit": "nativelstm2", "n_out": 4, "from": "data", "dropout": 0.1}
def grow(idx, net_dict):
    net_dict["hidden"]["n_out"] = 2 + idx
    return {**net_dict, "#config": {"max_seqs": 2 + idx}} if idx < 2 else None
pretrain = {"construction_algo": grow, "copy_param_mode": "subset", "repetitions": [2, 1]}
optimizer, num_epochs = {"class": "adam"}, 5
"""


def chain(*names, frozen=()):
    layers = {name: {"class": "linear", "from": [below]} for below, name in zip(("data", *names), names, strict=False)}
    return {name: layer | ({"trainable": False} if name in frozen else {}) for name, layer in layers.items()}


@pytest.mark.parametrize("algorithm", ["from_input", "from_output"])
def test_each_step_brings_one_more_trained_layer(algorithm):
    networks = Pretraining(construction_algo=algorithm).networks(chain("a", "b", "c", "output"))
    assert [network["output"]["from"] for network in networks] == [["a"], ["b"], ["c"]]
    networks = Pretraining(construction_algo=algorithm).networks(chain("a", "b", "c", "d", "output", frozen="b"))
    assert [len(network) for network in networks][-2:] == [4, 5]
    assert len(networks) == 3


def test_repetitions_by_step():
    networks = Pretraining(repetitions={"default": 2, 0: 3, "final": 0}).networks(chain("a", "b", "c", "output"))
    assert list(map(len, networks)) == [2, 2, 2, 3, 3]


@pytest.mark.parametrize(("given", "step"), [({3: 2}, 3), ({-4: 2}, -4), ([1, 1, 1, 2], 3)])
def test_repetitions_of_a_step_that_does_not_exist(given, step):
    with pytest.raises(OptionError, match=f"entry for step {step}, but the steps are 0 to 2"):
        Pretraining(repetitions=given).networks(chain("a", "b", "c", "output"))


@pytest.mark.parametrize("stop", [1, 2, 4])
def test_a_restart_within_or_after_pretraining_changes_nothing(project, stop):
    project.configure(GROWING)
    project.run("train")
    names = sorted(path.stem for path in (project.folder / "out").glob("*.index"))
    assert names == ["model.005", *(f"model.pretrain.00{epoch}" for epoch in range(1, 5))]
    expected, scores = project.checkpoint("out/model.005"), read_history("out/rates")[5].scores
    shutil.rmtree("out")
    project.run("train", "++num_epochs", stop)
    project.run("train")
    np.testing.assert_equal(project.checkpoint("out/model.005"), expected)
    assert read_history("out/rates")[5].scores == scores


def test_other_tasks_take_the_network_of_their_checkpoint(project):
    project.configure(GROWING)
    project.run("train", "++num_epochs", 3)
    recorded = read_history("out/rates")[2].scores["dev_score"]
    assert f"dev_score {recorded:.4f}" in project.run("eval", "++load_epoch", 2).out


def test_a_networks_config_may_replace_a_dataset(project):
    project.configure("""
        def get_network(epoch):
            return {**network, "#config": {"train": dev} if epoch == 2 else {}}
        num_epochs = 3
    """)
    project.run("train")
    steps = [record.meta["epoch_num_train_steps"] for record in read_history("out/rates").values()]
    assert steps[0] == steps[2] != steps[1]


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ("pretrain = {'repetition': 2}", 'key "pretrain", option "repetition": unknown or unsupported. Did you'),
        ("pretrain = {'construction_algo': lambda idx, net_dict: net_dict}", "and then None"),
        ("get_network = lambda: network", "has to take the keyword arguments epoch"),
        ("network['#config'] = {'model': 'other'}", '"model" cannot change'),
        ("network['#copy_param_mode'] = 'subsets'", "#copy_param_mode"),
        ("preload_from_files = {'lm': {'filename': 'nowhere', 'init_for_train': True}}", 'entry "lm": there is no'),
        ("preload_from_files = {'lm': {'file': 'x'}}", 'Did you mean "filename"'),
        ("train = {'class': 'ExternSprintDataset', 'sprintConfigStr': ''}", "++train train.hdf"),
    ],
)
def test_bad_input(project, extra, words):
    project.configure(extra)
    assert words in project.error("train")


def test_the_command_line_replaces_a_dataset_that_needs_rasr(project):
    project.configure("train = dev = {'class': 'ExternSprintDataset', 'sprintConfigStr': ''}")
    assert 'dataset "train", option "class": "ExternSprintDataset"' in project.error("train")
    project.run(
        "train",
        "++train",
        "data/frames-train.hdf",
        "++dev",
        '{"class": "HDFDataset", "files": ["data/frames-dev.hdf"]}',
    )


def test_preloading_renames_and_leaves_out(project):
    weights = np.arange(20, dtype="f").reshape(4, 5)
    write_checkpoint("other", {"old": weights, "output/b": np.ones(5, "f")}, 9)
    options = {"filename": "other", "init_for_train": True, "var_name_mapping": {"output/W": "old"}}
    options |= {"ignore_params": ["output/b"]}
    project.configure(f"preload_from_files = {{'a': {options}}}\ntask = 'initialize_model'")
    assert 'lacks "hidden/W"' in project.attempt("config.py").err
    project.configure(f"preload_from_files = {{'a': {options | {'ignore_missing': True}}}}\ntask = 'initialize_model'")
    assert project.attempt("config.py").code == 0
    found = project.checkpoint("out/model")
    np.testing.assert_equal([found["output/W"], found["output/b"], found["global_step"]], [weights, np.zeros(5), 0])


@pytest.mark.parametrize("units", [("nativelstm2", "standardlstm"), ("standardlstm", "nativelstm2")])
def test_a_checkpoint_loads_into_another_lstm_unit_and_batch_norm_version(project, units):
    scores = []
    for version, unit in enumerate(units, 1):
        project.configure(f"""
            network["hidden"] = {{"class": "rec", "unit": "{unit}", "unit_opts": {{"forget_bias": 0}}, "n_out": 3}}
            network["hidden"]["batch_norm"] = {{"param_version": {version}, "update_sample_only_in_training": True}}
        """)
        project.run("train", "++num_epochs", 1)
        project.run("eval", "++eval_output_file", "scores")
        scores.append(eval((project.folder / "scores").read_text())["dev"]["score"]["cost:output"])
    assert_close(*scores)


def test_pretraining_passes_over_entries_that_are_no_layers(project):
    project.configure('network["#info"], pretrain = "a note", "default"')
    assert "epoch 2 dev" in project.run("train").out


@pytest.mark.parametrize(
    ("function", "networks"),
    [
        ("lambda source, **_: source(0) * factor", 2),
        ("lambda source, given={'a': factor}, **_: source(0) * given['a']", 2),
        ("lambda source, **_: source(0) * 2", 1),
    ],
)
def test_a_function_that_is_made_anew_restarts_the_optimizer_only_if_it_differs(project, function, networks):
    project.configure(f"""
        def get_network(epoch):
            factor = min(epoch, 2)
            return {{**network, "hidden": {{"class": "eval", "eval": {function}}}}}
        num_epochs = 3
    """)
    assert project.run("train").out.count("network: ") == networks


def test_a_misspelt_key_in_a_networks_config_is_refused(project):
    project.configure('network["#config"] = {"learning_rat": 0.1}')
    assert '"learning_rat" is unknown. Did you mean "learning_rate"' in project.error("train")
