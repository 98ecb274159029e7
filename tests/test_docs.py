"""The docs' examples, as they stand on the pages, on tiny made-up data. `make docs` builds the site."""

import itertools
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import BASE_CONFIG
from tests.made_up import write_recordings, write_words
from tests.paths import ROOT
from tfengine.backend import tf
from tfengine.checkpoints.checkpoint_files import write_checkpoint
from tfengine.cli.commands import COMMANDS
from tfengine.cli.main import make_parser
from tfengine.config.overrides import split_overrides
from tfengine.data import write_hdf
from tfengine.distributed import DistributedContext, HostTransport, Launch
from tfengine.errors import UserError

DOCS = ROOT / "docs"
PAGES = {path.stem: path.read_text() for path in [*sorted(DOCS.glob("*.rst")), DOCS.parent / "README.rst"]}


def blocks(text, language):
    found = re.findall(rf"^( *)\.\. code(?:-block)?:: {language}\n\n((?:\1 +.*\n|\n)+)", text, re.MULTILINE)
    return [textwrap.dedent(body) for _, body in found]


def commands(text):
    lines = [line for block in blocks(text, "sh") for line in block.splitlines() if line.startswith("tfengine ")]
    return [shlex.split(line, comments=True)[1:] for line in lines]


def run_commands(project, text):
    """What each printed. Training is cut short."""
    printed = {}
    for command in commands(text):
        outcome = project.attempt(*command, *["++num_epochs", 2] * (command[0] == "train"))
        assert outcome.code == 0, f"{command}: {outcome.err}"
        printed[command[0]] = outcome.out
    return printed


def check_tutorial(printed, export, inputs):
    assert list(printed)[-7:] == "train plot average search score export predict".split()
    assert re.search(r"sequence error (\S+)", printed["search"])[1] in printed["score"]
    assert Path(export, "saved_model.pb").exists()
    assert [line.partition("\t")[0] for line in printed["predict"].splitlines()] == inputs


def test_the_tutorial_on_recordings_and_the_pages_that_build_on_it(project):
    Path("config.py").unlink()
    write_recordings("dev.csv", range(3))
    shutil.copy("recordings/1_tone_0.wav", "recordings/1_jackson_0.wav")
    text = PAGES["tutorial"].partition("\nPronunciations\n")[0]
    exec(*blocks(text, "python"), {})
    check_tutorial(run_commands(project, text), "digits", ["recordings/1_jackson_0.wav"])
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")
    project.run("dump", "++output_file", "train.hdf")
    assert "parameters" in run_commands(project, PAGES["inspecting"])["inspect"]
    project.configure('dev = {**manifest, "path": "dev.csv"}', base=Path("config.py").read_text())
    assert '"sentences": 6' in run_commands(project, PAGES["scoring"])["score"]
    Path("config.py").unlink()
    run_commands(project, PAGES["starting"])
    assert Path("classifier.py").exists()


def test_the_tutorial_on_words(project):
    Path("config.py").unlink()
    write_words("words.tsv")
    check_tutorial(run_commands(project, PAGES["tutorial"].partition("\nPronunciations\n")[2]), "words", ["CAB", "BAD"])


def test_the_added_layer_trains(project):
    project.configure(*blocks(PAGES["add-layer"], "python"))
    project.run("train", "++num_epochs", 1)
    scale = project.checkpoint("out/model.001")["wave/scale"]
    assert scale.shape == (6,) and (scale != 1).all()


def test_the_added_dataset_is_read(project):
    project.configure(base="".join(blocks(PAGES["add-dataset"], "python")))
    assert 'most often: "rising" 50, "falling" 50' in project.run("inspect").out


def test_two_ranks_on_the_added_transport_train_like_one_process(project):
    page, sizes = PAGES["add-transport"], "batch_size, num_epochs = 10_000, 1\n"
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
    "corpora": 'from tfengine.data import init_dataset\nnetwork = {"output": {"class": "softmax", "loss": "ctc"}}\n',
    "datasets": BASE_CONFIG,
    "layers": SEQ2SEQ + 'extern_data["data"], train = extern_data["classes"], [{"data": [1], "classes": [0]}]\n',
    "loops": SEQ2SEQ,
    "pretraining": BASE_CONFIG
    + """\
del network
def make_network(width):
    output = {"class": "softmax", "loss": "ce", "from": "asr_in"}
    return {"asr_in": {"class": "linear", "n_out": width}, "output": output}
""",
}


@pytest.mark.parametrize("page", CONFIGS)
def test_the_python_examples_run_and_pass_the_check(project, page):
    write_recordings("train.csv", range(2))
    write_recordings("dev.csv", range(2, 3))
    shutil.copy("data/frames-train.hdf", "train.hdf")
    write_hdf([{"data": np.zeros((3, 6), "float32")}], "features.hdf")
    write_hdf([{"data": np.array([0, 4, 2])}], "alignments.hdf")
    if page == "pretraining":
        write_checkpoint("asr/model.040", {"in/W": np.zeros((6, 128), "f"), "in/b": np.zeros(128, "f")}, 0)
    examples = blocks(PAGES[page], "python")
    assert examples
    for count in range(1, len(examples) + 1) if page == "datasets" else [len(examples)]:  # each sets `train`
        project.configure(base="".join([CONFIGS[page], *examples[:count]]))
        project.run("check")


def test_the_examples_of_the_provider(project, capsys):
    shutil.copy("data/frames-train.hdf", "train.hdf")
    exec("".join(blocks(PAGES["data"], "python")), {})
    assert "torch.Size([" in capsys.readouterr().out and Path("out.hdf").exists()


def test_the_examples_of_shipping(project, capsys):
    from_python, saved_model, onnx = blocks(PAGES["shipping"], "python")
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
    project.run("export", "-o", "model.onnx")
    exec(onnx, {"features": np.ones((9, 40), "float32")})
    assert capsys.readouterr().out in ("\n", *(f"{letter}\n" for letter in "onetw"))  # all frames are alike
    shutil.rmtree("out")
    Path("train.csv").write_text("word,text\nHELLO,a\n")
    project.configure(base=base % '{"column": "word", "vocab": "characters"}')
    project.run("train")
    project.run("export")
    exec(saved_model, {})
    assert "dtype=string" in capsys.readouterr().out


def test_no_page_has_python_examples_that_do_not_run():
    elsewhere = {"tutorial", "add-layer", "add-dataset", "add-transport", "data", "shipping", "reference"}
    assert {page for page, text in PAGES.items() if blocks(text, "python")} == {*CONFIGS, *elsewhere}


def test_every_command_line_in_the_docs_and_in_the_help_parses():
    examples = [[name, *shlex.split(command.example)] for name, command in COMMANDS.items()]
    for name, *arguments in itertools.chain(examples, *map(commands, PAGES.values())):
        parser = make_parser(name)
        parser.parse_intermixed_args(split_overrides(arguments)[0])
        assert f"example:\n  tfengine {name} " in parser.format_help()
        assert all(action.help for action in parser._actions)
