"""Each command either reads a key or refuses its override. What it reads is observed, in real runs."""

import contextlib
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import tfengine
from tests.data.corpora.samples import encoded, sound
from tfengine.cli.commands import COMMANDS
from tfengine.config import Config
from tfengine.config.checks.ignored_keys import ignored_keys
from tfengine.config.checks.key_uses import KEYS_OF_COMMAND
from tfengine.config.keys.settings import RankSettings, Settings, keys_of, known_keys, read_settings
from tfengine.config.keys.unsupported import UNSUPPORTED_KEYS
from tfengine.config.loading import load_config
from tfengine.options import option_types

CONFIG = """\
columns = {"data": {"column": "text", "vocab": "characters"}, "classes": {"column": "tags", "vocab": "characters"}}
train = dev = eval = {"class": "ManifestDataset", "path": "rows.csv", "columns": columns}
network = {
    "embed": {"class": "linear", "activation": None, "n_out": 2, "from": "data"},
    "look": {"class": "self_attention", "num_heads": 1, "total_key_dim": 2, "n_out": 2, "from": "embed"},
    "output": {"class": "softmax", "loss": "ctc", "from": "look"},
}
batch_size, num_epochs, learning_rate, native_kernels = 50, 1, 0.01, False

def startup_callback(config):
    open("started", "w").close()
"""
# Some keys are read only beside others. So each command has several runs: its arguments, and more lines of config.
NEW = 'model, allow_random_model_init = "new/model", True\n'
STAGED = NEW + 'pretrain = {"construction_algo": "no_network_modifications"}\n'
LOOP = f"""{STAGED}
num_inputs, num_outputs, sparse_input = 2, 2, True
train = dev = eval = [{{"data": [0, 1], "classes": [1, 1]}}]
network["loop"] = {{"class": "rec", "from": "look", "unit": {{"output": {{"class": "copy"}}}}}}
network["output"] = {{"class": "softmax", "loss": "ce", "from": "loop"}}
"""
NAMED_LOOP = f"""{STAGED}
num_inputs, num_outputs, sparse_input = 2, 2, True
network["loop"] = {{"class": "rec", "from": "look", "unit": {{"output": {{"class": "copy"}}}}}}
network["output"]["from"] = "loop"
"""
ARRAYS = f"""{NEW}
train = dev = eval = [{{"data": [[0.5], [1.5]], "classes": [1, 1]}}]
network["output"]["n_out"] = 3
"""
DECODER = """
step = {"output": {"class": "choice", "beam_size": 1, "from": "base:scores"}}
network["scores"] = {"class": "reduce", "mode": "max", "axis": "T", "from": "embed"}
network["output"] = {"class": "rec", "from": [], "max_seq_len": 2, "unit": step}
"""
SPOKEN = """
columns = columns | {"data": {"column": "path", "audio": {}}}
train = dev = eval = {"class": "ManifestDataset", "path": "spoken.csv", "columns": columns}
model = "spoken/model"
"""
SPOKEN_LOOP = f"""{STAGED}
num_inputs, num_outputs, dev, eval = 40, 2, None, None
network["loop"] = {{"class": "rec", "from": "look", "unit": {{"output": {{"class": "copy"}}}}}}
network["output"]["from"] = "loop"
"""
BEST = 'load_epoch = "best"'
BOOSTED = 'boosted_words = ["X"]\n'
NEWBOB = """
learning_rate_control, newbob_multi_update_interval, newbob_relative_error_threshold = "newbob_multi_epoch", 1, 99
num_epochs, early_stopping_patience, cleanup_old_models = 5, 9, True
"""
NOT_FINITE = """
model, max_nonfinite_steps, max_seqs, dev, eval = "skipping/model", 9, 1, None, None
num_inputs, num_outputs = 1, 2
train = [{"data": [[value]], "classes": [1]} for value in (-1.0, 1.0)]
network = {"log": {"class": "activation", "activation": "log"}}
network["output"] = {"class": "softmax", "loss": "ce", "n_out": 2, "from": "log"}
"""
CHANGED = """
learning_rate_control, newbob_error_threshold, num_epochs, rmsprop = "newbob_abs", -99, 4, True
network["embed"]["activation"], accept_changed_setup = "tanh", True
"""
MEASURED = 'model, best_epoch_measure = "measured/model", "dev_wer"\n' + BOOSTED
TUNED = """
from HyperParamTuning import HyperParam
train = {"class": "SequenceDataset", "data": train}
gradient_clip, hyper_param_tuning = HyperParam(float, [1, 2]), {"num_tune_iterations": 1, "num_individuals": 2}
"""


def on_a_checkpoint(arguments, *more):
    return [(arguments, BEST), (f"{arguments} ++num_epochs 1", ""), *((arguments, text) for text in more)]


RUNS = {
    "train": [("train", text) for text in (LOOP + NEWBOB, CHANGED, NOT_FINITE, MEASURED)],
    "hyper_param_tuning": [
        ("++task hyper_param_tuning", text + TUNED) for text in (LOOP, NOT_FINITE + "batch_size = 1")
    ],
    "profile": [("profile --steps 1", LOOP)],
    "initialize_model": [("++task initialize_model", text) for text in (NEW, LOOP)],
    "eval": on_a_checkpoint("eval", LOOP + "chunk_eval = True", f"{BOOSTED}measure_data = 'dev'"),
    "forward": on_a_checkpoint("forward ++output_file out.hdf ++forward_override_hdf_output True", LOOP),
    "search": [
        ("search", BOOSTED + BEST),
        ("search ++num_epochs 1", ""),
        ("search ++search_output_file out.txt", LOOP),
    ],
    "tune-lm": [(arguments, BOOSTED + text) for arguments, text in on_a_checkpoint("tune-lm", NAMED_LOOP)],
    "ngram": on_a_checkpoint("ngram --overwrite", NAMED_LOOP),
    "dump": on_a_checkpoint(
        "dump ++output_file out.hdf ++forward_override_hdf_output True", "dump_data = 'dev'", "dump_data = 'eval'"
    ),
    "compute_priors": on_a_checkpoint("++task compute_priors ++output_file priors.txt", LOOP),
    "predict": [
        ("predict ab", BOOSTED + BEST),
        ("predict ab ++num_epochs 1", ""),
        ("predict labels.npy", LOOP),
        ("predict frames.npy", ARRAYS),
    ],
    "align": [
        ("align spoken.csv", SPOKEN + BEST),
        ("align spoken.csv ++num_epochs 1", SPOKEN),
        ("align spoken.csv", SPOKEN + SPOKEN_LOOP),
    ],
    "generate": [
        ("generate ab --max-tokens 2", f"{DECODER}{BEST}"),
        ("generate ab --max-tokens 2 ++num_epochs 1", DECODER),
        ("generate 1 --max-tokens 2", f"{LOOP}{DECODER}network['scores']['from'] = 'loop'"),
        ("generate frames.npy --max-tokens 2", ARRAYS + DECODER),
    ],
    "export": on_a_checkpoint("export --format safetensors --overwrite", LOOP, ARRAYS),
    "average": [("average", "")],
    "inspect": on_a_checkpoint("inspect"),
    "inspect --nproc": on_a_checkpoint("inspect --nproc 2", LOOP),
    "score": [
        *on_a_checkpoint("score found.txt"),
        *((f"score found.txt --dataset {x}", STAGED) for x in ("train", "dev")),
        ("score ones.txt", LOOP),
    ],
    "plot": [("plot", "")],
    "plot --attention": on_a_checkpoint("plot --attention --json", LOOP + "dev = None"),
    "plot --network": on_a_checkpoint("plot --network --json", LOOP),
}
ONLY_LOOKING = ("dataclasses.py", "key_uses.py", "ignored_keys.py", "tfengine/options.py", "<string>")
ALWAYS_HOLDS = {"flat_net_construction"}
KEYS = sorted(known_keys() - UNSUPPORTED_KEYS.keys() - ALWAYS_HOLDS - {"task"})


def command_line(arguments):
    words = arguments.split()
    place = {"++task": 0, "score": 2}.get(words[0], 1)
    return [*words[:place], "config.py", *words[place:]]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every-override")
    with contextlib.chdir(folder):
        Path("rows.csv").write_text("text,tags\nabab,X\nbba,Y\n")
        Path("found.txt").write_text("X\nY\n")
        Path("ones.txt").write_text("1 1\n")
        np.save("labels.npy", [0, 1])
        np.save("frames.npy", [[0.5], [1.5]])
        Path("spoken.csv").write_text("path,tags\n0.wav,XY\n")
        Path("0.wav").write_bytes(encoded(sound(0)))
        Path("spoken.py").write_text(CONFIG + SPOKEN)
        tfengine.train("spoken.py")
        Path("config.py").write_text(CONFIG)
        tfengine.train("config.py")
        Path("started").unlink()
    return folder


@pytest.fixture
def reads(monkeypatch):
    """The keys that code reads from the settings, apart from code that validates, copies or compares them."""
    found = set()

    def noting(self, name):
        frame = sys._getframe(1)
        is_comparing = "_make_the_same_datasets" in frame.f_code.co_qualname
        is_validating = {frame.f_code.co_name, frame.f_back.f_code.co_name} & {"__post_init__", "conflicts"}
        if not (frame.f_code.co_filename.endswith(ONLY_LOOKING) or is_comparing or is_validating):
            is_all = name == "__dict__" and isinstance(self, RankSettings)
            found.update(keys_of(RankSettings) if is_all else [name])
        return object.__getattribute__(self, name)

    def noting_lookup(self, key, *arguments):
        if not sys._getframe(1).f_code.co_filename.endswith("keys/settings.py"):  # read before the settings exist
            found.add(key)
        return checked(self, key, *arguments)

    checked = Config.checked
    monkeypatch.setattr(Config, "checked", noting_lookup)
    for group in option_types(Settings).values():
        monkeypatch.setattr(group, "__getattribute__", noting)
    return found


def refused_overrides(command):
    config = load_config("config.py")
    settings = read_settings(config)
    config.overrides.update(dict.fromkeys(KEYS, "1"))
    config.typed_dict.update(dict.fromkeys(KEYS, 1))
    errors = " ".join(map(str, ignored_keys(config, settings, command)))
    return {key for key in KEYS if f"++{key} has no effect" in errors}


@pytest.mark.parametrize("command", KEYS_OF_COMMAND)
def test_an_override_is_read_or_refused(project, trained, reads, command):
    shutil.copytree(trained, project.folder, dirs_exist_ok=True)
    for arguments, extra in RUNS[command]:
        project.configure(extra, base=CONFIG)
        Path("priors.txt").unlink(missing_ok=True)
        outcome = project.attempt(*command_line(arguments))
        assert outcome.code == 0, outcome.err
    read = reads | ({"startup_callback"} if Path("started").exists() else set())
    assert KEYS_OF_COMMAND[command] & set(KEYS) <= read

    project.configure(base=CONFIG)
    assert set(KEYS) - read <= refused_overrides(command)
    unread = next(
        key for key in ("gradient_clip", "save_interval", "search_do_eval") if key not in KEYS_OF_COMMAND[command]
    )
    for key in (unread, "lerning_rate"):
        outcome = project.attempt(*command_line(RUNS[command][0][0]), f"++{key}", 1)
        assert outcome.code == 1 and f"++{key} has no effect" in outcome.err


def test_each_key_and_each_command_that_takes_overrides_is_listed():
    assert set(KEYS) <= set().union(*KEYS_OF_COMMAND.values())
    assert {name for name, command in COMMANDS.items() if command.takes_overrides} - {"check"} <= KEYS_OF_COMMAND.keys()
