"""An override changes what the job does, or is refused with the reason."""

import json
from pathlib import Path

import pytest

from tfengine.config.checks.ignored_keys import ignored_keys
from tfengine.config.keys.settings import read_settings
from tfengine.config.loading import load_config

OPTIMIZER, LISTED = 'optimizer = {"class": "adam", "epsilon": 1e-8}', "learning_rates = [0.1]"
TEST = 'search_data = config.value("test") if config.has("test") else "dev"'


def reasons(project, extra, command, overrides):
    project.configure(extra)
    words = overrides.split()
    config = load_config("config.py", dict(zip(words[::2], words[1::2], strict=True)))
    return [str(error) for error in ignored_keys(config, read_settings(config), command)]


@pytest.mark.parametrize(
    ("extra", "command", "overrides", "words"),
    [
        ("", "train", "learning_rat 0.1", 'Did you mean "learning_rate"'),
        ("", "eval", "learning_rate 0.1", 'does not read "learning_rate". It is for tfengine train. Remove it.'),
        (LISTED, "train", "learning_rate 0.1", '"learning_rates" takes its place'),
        (f"{LISTED}\nlearning_rate = config.float('lr', 1)", "train", "lr 0.1", 'sets only "learning_rate", but'),
        (TEST, "eval", "test a.hdf", 'sets only "search_data", which eval does not read'),
        (TEST, "search", "test a.hdf search_data dev", '++search_data replaces "search_data"'),
        ("a = 1\nb = 2 * a\nnum_epochs = b", "train", "a 3 b 4", "++a has no effect"),
        ("", "eval", "batching random", "eval does not read"),
        ("", "eval", "max_seq_length 10", "eval does not read"),
        ("", "search", "dev a.hdf", '"search_data" names'),
        ("", "forward", "search_output_file a.txt", "forward does not read"),
        ("", "search", "search_output_file_format py", "no file is written"),
        ("forward_batch_size = 9", "forward", "batch_size 5", '"forward_batch_size" takes its place'),
        ("forward_callback = print", "forward", "output_file a.hdf", '"forward_callback" takes its place'),
        (OPTIMIZER, "train", "nadam True", '"optimizer" takes its place'),
        (OPTIMIZER, "train", "optimizer_epsilon 0.1", 'has its own "epsilon"'),
        ("", "train", "newbob_learning_rate_decay 0.9", '"learning_rate_control" is "constant"'),
        ("train['seq_ordering'] = 'random'", "train", "batching sorted", 'has its own "seq_ordering"'),
        ("", "train", "min_chunk_size 3", '"chunking" is not set'),
        ("", "train", "pretrain_learning_rate 0.1", '"pretrain" is not set'),
        ("", "train", "num_outputs 7", '"extern_data" takes its place'),
        ("", "train", "horovod_param_sync_step 7", 'reduce_type "grad"'),
        ("", "train", "preload_from_files {'a':{'filename':'a'}}", '"init_for_train"'),
        ("import_model_train_epoch1 = 'a'", "train", "load b", '"import_model_train_epoch1" takes its place'),
        ("unread = 3", "train", "unread 4", "no key of config.py depends on it"),
        ("gradient_clip_globel_norm = 1", "train", "", 'Did you mean "gradient_clip_global_norm"'),
    ],
)
def test_what_would_be_ignored_is_refused(project, extra, command, overrides, words):
    (reason,) = reasons(project, extra, command, overrides)
    assert words in reason


@pytest.mark.parametrize(
    ("extra", "command", "overrides"),
    [
        (TEST, "search", "test a.hdf"),
        ("a = 1\nmax_seqs = a\nnum_epochs = a", "train", "a 3 max_seqs 4"),
        (LISTED, "train", "learning_rate 0.1 learning_rates None"),
        ("learning_rates = [config.float('learning_rates_scale', 1)]", "train", "learning_rates_scale 2"),
        ("def f():\n  return config.int('late', 0)\nnetwork['hidden']['activation'] = f", "eval", "late 1"),
        ("network['hidden']['eval'] = \"self.network.get_config().float('scale', 1)\"", "eval", "scale 2"),
        ("import os\nos.environ.get(config.value('name', 'x'))", "train", "name y"),
        ("", "search", "load a load_epoch 3 device cpu need_data False max_seq_length 0 use_tensorflow True"),
    ],
)
def test_what_has_an_effect_or_asks_for_nothing_is_accepted(project, extra, command, overrides):
    assert reasons(project, extra, command, overrides) == []


def test_a_variable_of_the_file_gets_its_override_before_anything_is_built_on_it(project):
    project.configure('width, num_epochs = 2, 1\nnetwork["hidden"]["n_out"] = width + 1')
    project.run("train", "++width", 6)
    assert project.checkpoint("out/model.001")["hidden/W"].shape[-1] == 7


def test_a_module_beside_the_config_may_read_an_override(project, monkeypatch):
    monkeypatch.syspath_prepend(project.folder)
    Path("late_reader.py").write_text("def f(layer):\n    return layer.network.get_config().int('depth', 1)\n")
    assert reasons(project, "import late_reader", "train", "depth 2") == []


def test_an_override_wins_over_the_config_of_the_final_network(project):
    project.configure('network["#config"], num_epochs = {"max_seqs": 4}, 1')
    assert ", 1] " not in project.run("train", "++max_seqs", 1, "++log_batch_size", True).out
    assert project.run("eval", "++max_seqs", 1, "++log_batch_size", True).out.count("data [1, ") > 2
    project.configure('network["#config"] = {"learning_rate": 0.5}')
    assert "++learning_rate has no effect" in project.error("train", "++learning_rate", 0.1, "++model", "b/model")


def test_other_commands_take_the_newest_epoch_unless_the_command_line_bounds_it(project):
    def epoch(*overrides):
        return json.loads(project.run("eval", "--json", *overrides).out)["epoch"]

    project.run("train", "++num_epochs", 3)
    assert (epoch(), epoch("++num_epochs", 2), epoch("++load", "out/model.001", "++load_epoch", 1)) == (3, 2, 1)
    assert "++num_epochs has no effect" in project.error("eval", "++num_epochs", 2, "++load_epoch", 3)
    project.configure('load = "out/model.001"')
    assert "++load_epoch has no effect" in project.error("eval", "++load_epoch", 2)
    assert "++model has no effect" in project.error("eval", "++model", "other/model")


def test_an_override_of_a_finished_training_is_refused_unless_it_was_trained_with(project):
    project.run("train", "++max_seqs", 2)
    assert "is finished" in project.run("train", "++max_seqs", 2).out
    for override in (("++max_seqs", 3), ("++learning_rate", 0.5)):
        assert f"{override[0]} has no effect" in project.error("train", *override)
