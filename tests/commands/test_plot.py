"""tfengine plot: curves, diagrams and attention weights."""

import itertools
import json
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.paths import FIXTURES
from tfengine.checkpoints.learning_rate_file import EpochRecord, write_history
from tfengine.commands.plot.attention import Attention
from tfengine.commands.plot.diagram import draw_network
from tfengine.commands.plot.heatmaps import draw_attention
from tfengine.commands.plot.network_graph import Arrow, Box, Graph

FIXTURE = FIXTURES / "metrics-format-1.jsonl"
TRANSFORMER = """
from tfengine.blocks import embedding, transformer_decoder, transformer_encoder
extern_data = {"data": {"dim": 30, "sparse": True}, "classes": {"dim": 40, "sparse": True}}
network = embedding(width=8) | transformer_encoder("embedding", depth=12, width=8)
network |= transformer_decoder(depth=3, width=8)
"""
ATTENDING = """
columns = {"data": {"column": "word", "vocab": "characters"}, "classes": {"column": "phones", "vocab": "words"}}
train = {"class": "ManifestDataset", "path": "words.tsv", "columns": columns}
step = {
    "query": {"class": "linear", "n_out": 4, "with_bias": False, "from": "data:source"},
    "energy": {"class": "dot", "from": ["base:keys", "query"], "red1": "F", "red2": "F", "var1": "T", "var2": None},
    "weights": {"class": "softmax_over_spatial", "from": "energy"},
    "output": {"class": "generic_attention", "weights": "weights", "base": "base:keys"},
}
network = {
    "keys": {"class": "linear", "n_out": 4, "with_bias": False, "from": "data"},
    "self": {"class": "self_attention", "num_heads": 2, "total_key_dim": 4, "n_out": 4, "from": "keys"},
    "output": {"class": "rec", "from": "data:classes", "unit": step},
}
network["self"]["is_output_layer"], model, task, allow_random_model_init = True, "start", "initialize_model", True
"""


def texts_in(path):
    return [element.text for element in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


@pytest.fixture
def runs(project):
    Path("out").mkdir()
    shutil.copy(FIXTURE, "out/model.metrics.jsonl")
    write_history(
        "$a$ rates", {n: EpochRecord(0.1, {"dev_score": x}) for n, x in enumerate([3.0, 1.0, 2.0, np.nan], 1)}
    )
    return project


def test_curves_in_the_terminal(runs):
    lines = runs.attempt("plot", "$a$ rates", "--figure", "score").out.splitlines()
    rows = [line.partition("|")[2] for line in lines if "|" in line]
    marks = sorted((row.index("o"), number) for number, row in enumerate(rows) if "o" in row)
    assert [number for _, number in marks] == [0, 12, 6] and lines[-1].endswith("dev: last 2, best 1 at epoch 2")
    assert "\x1b" not in (shown := runs.run("plot").out) and "dev: last -44" in shown


def test_curves_of_several_runs_as_json_and_as_pictures(runs):
    curves = json.loads(runs.run("plot", "$a$ rates", "--figure", "dev_score", "--json", "-o", "curves.svg").out)[
        "curves"
    ]
    assert [(x["run"], x["epochs"], x["values"]) for x in curves] == [
        ("config.py", [1, 2], [-19, -44]),
        ("$a$ rates", [1, 2, 3], [3, 1, 2]),
    ]
    assert {"config.py dev", "$a$ rates dev", "epoch"} <= set(texts_in("curves.svg"))
    curves = json.loads(runs.attempt("plot", "out", "--steps", "--json", "-o", "curves.PNG").out)["curves"]
    assert curves[0]["steps"] == [2, 4, 5, 6, 8, 10] and Path("curves.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("++model other", "other.metrics.jsonl. Train first"),
        ("--figure dev_scor", 'Did you mean "dev_score"'),
        ("-o curves.jpg", "Use .png or .svg"),
        ("-o config.py/curves.png", "cannot be written"),
        ("--layer x", "Add --attention"),
        ("--attention ++model None ++allow_random_model_init True", "has no attention"),
    ],
)
def test_bad_input(runs, options, words):
    assert words in runs.error("plot", *options.split())


def test_endings_in_capitals(runs):
    shutil.copy(FIXTURE, "RUN.JSONL")
    assert "dev: last -44" in runs.attempt("plot", "RUN.JSONL").out


def test_control_codes_are_shown_as_escapes(runs):
    write_history("a\x1b[0m", {1: EpochRecord(0.1, {"dev_score": 1.0})})
    runs.run("plot", "a\x1b[0m", "-o", "curves.svg")
    assert "a\\u001b[0m dev" in texts_in("curves.svg") and "\x1b" not in runs.run("plot", "a\x1b[0m").out
    labels = ["\x00", "\uffff", "\n", "<"]
    draw_attention([Attention("layer\x07", np.eye(4)[None], labels, labels)], "tag \udc80", "weights.svg")
    assert {"\\u0000", "\\uffff", "\\n", "<", "layer\\u0007", "tag \\udc80"} <= set(texts_in("weights.svg"))


def test_only_pictures_need_the_extra(runs, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in runs.error("plot", "-o", "curves.png")
    assert "dev: last" in runs.run("plot").out


def test_the_diagram_of_a_deep_transformer_folds_its_blocks(project):
    project.configure(base=TRANSFORMER)
    whole, short = (json.loads(project.run("plot", "--network", "--json", *more).out) for more in (["--unfold"], []))
    sums = [sum(box["parameters"] for box in graph["boxes"].values()) for graph in (whole, short)]
    assert f"{sums[0]:,} parameters" in project.run("plot", "--network", "-o", "network.svg").err and sums[0] == sums[1]
    assert sum(box["repeats"] for box in short["boxes"].values()) == len(whole["boxes"]) > 3 * len(short["boxes"])
    assert {"encoder{1..12}_self_heads", "cross{1..3}_weights", "loop output_beam"} <= set(texts_in("network.svg"))
    arrows = {tuple(arrow.values()) for arrow in short["arrows"]}
    assert ("output_beam/output", "output_beam/embedding", True, False) in arrows
    assert ("output_beam/prob", "output_beam/output", False, False) in arrows
    assert ("encoder1_ff", "encoder1_self_norm", False, True) in arrows


def test_names_stay_text_in_the_diagram(tmp_path):
    names = ["<b>x</b>", "a&amp;b", 'say "hi"', r"\N\G\l", "a->b;}", "ü\x1b", "end\\"]
    boxes = {name: Box(name=name, layer_class="copy", shape="[B]", loop="<loop>") for name in names}
    arrows = [Arrow(source, target) for source, target in itertools.pairwise(names)]
    draw_network(Graph(boxes, arrows), "<title>", tmp_path / "network.svg")
    texts = {text.replace("\xa0", " ") for text in texts_in(tmp_path / "network.svg")}
    assert {name.replace("\x1b", "\\u001b") for name in names} | {"<title>", "loop <loop>"} <= texts


def test_a_diagram_names_the_missing_library(runs, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert 'pip install "pygraphviz>=2"' in runs.error("plot", "--network")
    assert json.loads(runs.run("plot", "--network", "--json").out)["boxes"]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def test_attention_weights_against_numpy(project):
    Path("words.tsv").write_text("word\tphones\nab\tA B\ncab\tK A B B\n")
    project.configure(base=ATTENDING)
    assert project.attempt("config.py").code == 0
    values, options = project.checkpoint("start"), ("--attention", "++load", "start", "--seq")
    report = json.loads(project.run("plot", *options, 2, "--json", "-o", "weights.svg").out)
    layers = {layer["layer"]: layer for layer in report["layers"]}
    cross, labels = layers["output/weights"], json.loads(Path("start.vocabularies.json").read_text())["vocabularies"]
    assert (cross["queries"], cross["keys"]) == (list("KABB"), list("cab")) and layers["self"]["queries"] == list("cab")
    keys = values["keys/W"][[labels["data"]["labels"].index(letter) for letter in "cab"]]
    queries = values["output/rec/query/W"][[labels["classes"]["labels"].index(phone) for phone in "KABB"]]
    np.testing.assert_allclose(cross["weights"], [softmax(queries @ keys.T)], atol=1e-5)
    heads = (keys @ values["self/QKV"]).reshape(3, 2, 6).transpose(1, 0, 2)
    expected = softmax(heads[..., :2] @ heads[..., 2:4].transpose(0, 2, 1) / 2**0.5)
    np.testing.assert_allclose(layers["self"]["weights"], expected, atol=1e-5)
    assert {"output/weights", "head 2", "K"} <= set(texts_in("weights.svg"))
    assert "a number from 1 to 2" in project.error("plot", *options, 3)
    assert 'Did you mean "self"' in project.error("plot", *options, 1, "--layer", "selfs")
