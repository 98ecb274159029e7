"""Run the examples of the manual on tiny made-up data, and those of each release's manual where they differ."""

import itertools
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import BASE_CONFIG
from tests.made_up import write_recordings, write_words
from tests.manual.pages import PAGES, RELEASED, blocks, commands, versions
from tfengine.backend import tf
from tfengine.checkpoints.checkpoint_files import write_checkpoint
from tfengine.cli.commands import COMMANDS
from tfengine.cli.main import make_parser
from tfengine.config.overrides import split_overrides
from tfengine.data import write_hdf
from tfengine.distributed import DistributedContext, HostTransport, Launch
from tfengine.errors import UserError


def run_commands(project, page):
    """Return what each command printed. Training is cut short."""
    printed = {}
    for command in commands(page):
        if command[0] == "train":
            command += ["++num_epochs", 2]
        outcome = project.attempt(*command)
        assert outcome.code == 0, f"{command}: {outcome.err}"
        printed[command[0]] = outcome.out
    return printed


def check_tutorial(printed, export, inputs):
    assert list(printed)[-7:] == "train plot average search score export predict".split()
    assert re.search(r"sequence error (\S+)", printed["search"])[1] in printed["score"]
    assert Path(export, "1", "saved_model.pb").exists()
    assert [line.partition("\t")[0] for line in printed["predict"].splitlines()] == inputs


def test_the_tutorial_on_recordings_and_the_pages_that_build_on_it(project):
    Path("config.py").unlink()
    write_recordings("dev.csv", range(3))
    shutil.copy("recordings/1_tone_0.wav", "recordings/1_jackson_0.wav")
    exec(*blocks(PAGES["speech"], "python"), {})
    check_tutorial(run_commands(project, PAGES["speech"]), "digits", ["recordings/1_jackson_0.wav"])
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")
    project.run("dump", "++output_file", "train.hdf")
    assert "parameters" in run_commands(project, PAGES["inspect"])["inspect"]
    project.configure('dev = {**manifest, "path": "dev.csv"}', base=Path("config.py").read_text())
    assert '"sentences": 6' in run_commands(project, PAGES["search"][1:])["score"]
    Path("config.py").unlink()
    run_commands(project, PAGES["init"])
    assert Path("classifier.py").exists()


def test_the_tutorial_on_words(project):
    Path("config.py").unlink()
    write_words("words.tsv")
    check_tutorial(run_commands(project, PAGES["pronunciation"]), "words", ["CAB", "BAD"])


def test_the_tutorials_keep_the_commands_of_the_release():
    """So the two tests above also run the release's tutorial."""
    today = [
        command
        for name in ("speech", "pronunciation", "inspect", "search", "init")
        for command in commands(PAGES[name])
    ]
    for name in ("tutorial", "inspecting", "scoring", "starting"):
        assert [command for command in commands(RELEASED[f"0.1.0/{name}"]) if command not in today] == []


def test_the_network_by_hand_learns(project):
    project.configure(base="".join(blocks(PAGES["own-network"], "python")))
    printed = run_commands(project, PAGES["own-network"])
    assert float(re.search(r"dev_error ([\d.]+)", printed["eval"])[1]) < 0.05
    assert project.checkpoint("narrow/model.002")["output/W"].shape == (8, 2)


def test_the_network_on_a_merged_batch_trains(project):
    project.configure(*blocks(PAGES["networks"], "python"))
    assert "dev_score" in project.run("train", "++num_epochs", 1).out


def test_the_quick_start(project):
    Path("config.py").unlink()
    write_recordings("train.csv", range(6))
    shutil.copy("recordings/1_tone_0.wav", "a.wav")
    assert run_commands(project, PAGES["index"])["predict"].startswith("a.wav\t")


@pytest.mark.parametrize("page", versions("add-layer", "0.1.0/add-layer"))
def test_the_added_layer_trains(project, page):
    project.configure(blocks(page, "python")[0])
    project.run("train", "++num_epochs", 1)
    scale = project.checkpoint("out/model.001")["wave/scale"]
    assert scale.shape == (6,) and (scale != 1).all()


def test_the_added_label_chooser_searches(project):
    project.configure(blocks(PAGES["add-layer"], "python")[1])
    project.run("train", "++num_epochs", 1)
    project.run(
        "search", "++search_data", "dev", "++search_output_file", "found.jsonl", "++search_output_file_format", "jsonl"
    )
    texts = [json.loads(line)["text"] for line in Path("found.jsonl").read_text().splitlines()]
    labels = set(" ".join(texts).split())
    assert len(labels) > 1 and labels <= {"0", "1", "3", "4"}


@pytest.mark.parametrize("page", versions("add-dataset", "0.1.0/add-dataset"))
def test_the_added_dataset_is_read(project, page):
    project.configure(base="".join(blocks(page, "python")))
    assert 'most often: "rising" 50, "falling" 50' in project.run("inspect").out


@pytest.mark.parametrize("page", versions("add-transport", "0.1.0/add-transport"))
def test_two_ranks_on_the_added_transport_train_like_one_process(project, page):
    sizes = "batch_size, num_epochs = 10_000, 1\n"
    # One string, as the ranks print at the same moment and separate arguments interleave.
    proof = "FolderTransport.close = lambda self: print(f'files: {len(list(FOLDER.iterdir()))}')\n"
    project.configure(sizes + "max_seqs = 2\n" + "".join(blocks(page, "python")) + proof)
    (command,) = commands(page)
    job = subprocess.run([sys.executable, "-m", "tfengine", *command], capture_output=True, text=True, timeout=200)
    assert job.returncode == 0 and re.search("files: [1-9]", job.stdout), job.stdout + job.stderr
    project.configure(sizes + 'max_seqs, model, learning_rate_file = 4, "alone/model", None')
    project.run("train")
    together, alone = project.checkpoint("out/model.001"), project.checkpoint("alone/model.001")
    for name in alone:
        np.testing.assert_allclose(together[name], alone[name], atol=1e-5)


def test_an_error_in_a_transport_keeps_its_cause(monkeypatch):
    class Cut(HostTransport):
        def sum(self, values, *, channel, turn):
            raise OSError("the wire is cut")

    monkeypatch.setattr("time.sleep", lambda seconds: None)
    context = DistributedContext(transport=Cut(Launch(num_ranks=2), tf.compat.v1.ConfigProto()))
    with pytest.raises(UserError, match=r"failed: Cut: .*OSError: the wire is cut$"):
        context.count(True)
    context.close()


@pytest.mark.parametrize(("value", "message"), [("'folder'", "Give a subclass"), ("HostTransport", "must define sum")])
def test_a_transport_that_is_none_is_refused(project, value, message):
    project.configure(f"from tfengine.distributed import HostTransport\ndistributed = {{'transport': {value}}}")
    assert message in project.error("check")


SEQ2SEQ = """\
extern_data = {"data": {"dim": 6}, "classes": {"dim": 8, "sparse": True}}
train = "data/seq2seq-train.hdf"
"""
# For each page, the config that its Python examples continue. The reference's run in tests/layers/test_reference.py.
CONFIGS = {
    "README": "",
    "config": BASE_CONFIG,
    "manifests": 'from tfengine.data import init_dataset\nnetwork = {"output": {"class": "softmax", "loss": "ctc"}}\n',
    "dataset-classes": BASE_CONFIG,
    "layer-options": SEQ2SEQ + 'extern_data["data"], train = extern_data["classes"], [{"data": [1], "classes": [0]}]\n',
    "loops": SEQ2SEQ,
    "fine-tune": BASE_CONFIG
    + """\
del network
def make_network(width):
    output = {"class": "softmax", "loss": "ce", "from": "asr_in"}
    return {"asr_in": {"class": "linear", "n_out": width}, "output": output}
""",
}


NAMES_IN_RELEASE = {
    "manifests": "corpora",
    "dataset-classes": "datasets",
    "layer-options": "layers",
    "fine-tune": "pretraining",
}
CONFIG_EXAMPLES = [
    pytest.param(name, *version.values, id=version.id)
    for name in CONFIGS
    for version in versions(name, f"0.1.0/{NAMES_IN_RELEASE.get(name, name)}")
    if version.id != "README"  # it has Python only in the release
]


@pytest.mark.parametrize(("name", "page"), CONFIG_EXAMPLES)
def test_the_python_examples_run_and_pass_the_check(project, name, page):
    write_recordings("train.csv", range(2))
    write_recordings("dev.csv", range(2, 3))
    shutil.copy("data/frames-train.hdf", "train.hdf")
    write_hdf([{"data": np.zeros((3, 6), "float32")}], "features.hdf")
    write_hdf([{"data": np.array([0, 4, 2])}], "alignments.hdf")
    if name == "fine-tune":
        write_checkpoint("asr/model.040", {"in/W": np.zeros((6, 128), "f"), "in/b": np.zeros(128, "f")}, 0)
    examples = blocks(page, "python")
    assert examples
    counts = [len(examples)]
    if name == "dataset-classes":  # each example sets `train`
        counts = range(1, len(examples) + 1)
    for count in counts:
        project.configure(base="".join([CONFIGS[name], *examples[:count]]))
        project.run("check")


@pytest.mark.parametrize("page", versions("pytorch-jax provider hdf", "0.1.0/data"))
def test_the_examples_of_the_provider(project, capsys, page):
    shutil.copy("data/frames-train.hdf", "train.hdf")
    exec("".join(blocks(page, "python")), {})
    assert "torch.Size([" in capsys.readouterr().out and Path("out.hdf").exists()


def test_the_releases_examples_of_predicting_and_exporting(project, capsys):
    """tests/export runs those of today's page."""
    from_python, saved_model, onnx = blocks(RELEASED["0.1.0/shipping"], "python")
    base = """\
columns = {"data": %s, "classes": {"column": "text", "vocab": "characters"}}
train = dev = {"class": "ManifestDataset", "path": "train.csv", "columns": columns}
network = {"output": {"class": "softmax", "loss": "ctc", "loss_opts": {"beam_width": 1}, "from": "data"}}
model, batch_size, num_epochs, save_interval, learning_rate = "out/model", 1000, 20, 20, 0.001
"""
    write_recordings("train.csv", range(1))
    shutil.copy("recordings/1_tone_0.wav", "a.wav")
    project.configure(base=base % '{"column": "path", "audio": {}}')
    exec(from_python, {"samples": np.sin(np.arange(4000))})
    project.run("export", "-o", "model.onnx", "--from-features")  # the changelog's upgrade step
    exec(onnx, {"features": np.ones((9, 40), "float32")})
    assert capsys.readouterr().out in ("\n", *(f"{letter}\n" for letter in "onetw"))  # all frames are alike
    shutil.rmtree("out")
    Path("train.csv").write_text("word,text\nHELLO,a\n")
    project.configure(base=base % '{"column": "word", "vocab": "characters"}')
    project.run("train")
    project.run("export")
    exec(saved_model, {})
    assert "dtype=string" in capsys.readouterr().out


def test_the_example_of_the_python_api(project):
    exec(*blocks(PAGES["python"], "python"), names := {})
    assert names["model"].predict(names["X"][:3]) == [7, 3, 3] and names["epochs"][-1]["dev_error"] < 0.2


def test_no_page_has_python_examples_that_do_not_run():
    elsewhere = set("speech networks own-network add-layer add-dataset add-transport".split())
    elsewhere.update("pytorch-jax provider hdf python export layers".split())
    elsewhere.add("corpus-formats")  # in tests/data/corpora/test_formats.py
    assert {name for name, page in PAGES.items() if blocks(page, "python")} == {*CONFIGS, *elsewhere} - {"README"}


def test_every_command_line_in_the_docs_and_in_the_help_parses():
    examples = [[name, *shlex.split(command.example)] for name, command in COMMANDS.items()]
    for name, *arguments in itertools.chain(examples, *map(commands, [*PAGES.values(), *RELEASED.values()])):
        if name == "config.py":  # without a command
            make_parser(None).parse_intermixed_args([name, *split_overrides(arguments)[0]])
            continue
        parser = make_parser(name)
        parser.parse_intermixed_args(split_overrides(arguments)[0])
        assert f"example:\n  tfengine {name} " in parser.format_help()
        assert all(action.help for action in parser._actions)
