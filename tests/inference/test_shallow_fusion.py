"""A neural language model in a decoder's search, against scoring the hypotheses with each model alone."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest

import tfengine
from tfengine.commands.tune_lm import command as tuning_command

LM = """\
from tfengine.blocks import transformer_decoder
vocab = {"build": "words", "eos_label": "</s>"}
train = dev = {"class": "ManifestDataset", "path": "texts.csv", "columns": {"data": {"column": "text", "vocab": vocab}}}
target, model, batch_size, num_epochs, learning_rate, optimizer = "data", "out/model", 50, 1, 0.03, "adam"
network = transformer_decoder(None, depth=1, width=8, heads=2, tied=True, target="data", beam_size=1, max_length=9)
"""
SEARCH = """
network["output_beam"]["unit"]["output"] |= {"length_normalization": False, "beam_size": 50}
network["output_beam"]["max_seq_len"] = 5
search_data, search_output_layer, search_output_file = "dev", "output_beam", "found.jsonl"
"""
TRANSFORMER = """
from tfengine.blocks import transformer_decoder
network = embedding(width=8) | transformer_decoder("embedding", depth=1, width=8, heads=2)
model, allow_random_model_init = None, True
"""
OF_RETURNN = """
choice = {"class": "choice", "target": "classes", "beam_size": 3, "initial_output": 0, "input_type": "logits"}
unit = {
    "embed": {"class": "linear", "activation": None, "n_out": 4, "from": "prev:output"},
    "s": {"class": "rnn_cell", "unit": "LSTMBlock", "n_out": 4, "from": ["embed", "base:summary"]},
    "logits": {"class": "linear", "activation": None, "target": "classes", "from": "s"},
    "prob": {"class": "activation", "activation": "softmax", "loss": "ce", "target": "classes", "from": "logits"},
    "output": {**choice, "from": "logits"},
    "end": {"class": "compare", "value": 0, "from": "output"},
}
network = embedding(width=4) | {
    "summary": {"class": "reduce", "mode": "mean", "axis": "T", "from": "embedding"},
    "output_beam": {"class": "rec", "from": [], "target": "classes", "max_seq_len": 9, "unit": unit},
    "output": {"class": "decide", "from": "output_beam"},
}
model, allow_random_model_init = None, True
"""
UNTRAINED = "model, allow_random_model_init = None, True"
PREFIX = 'network["output_beam"]["unit"]["output"]["prefix"] = [3, 1]\n'


@pytest.fixture(scope="module")
def lm_folder(tmp_path_factory):
    """A language model with a label more than the decoders, and other ids. Its paths count from its own folder."""
    folder = tmp_path_factory.mktemp("lm")
    with contextlib.chdir(folder):
        Path("texts.csv").write_text("text\n" + "B A\nB E A\nAA\nB A\n" * 4)
        Path("config.py").write_text(LM)
        tfengine.train("config.py")
        model = tfengine.load("config.py")
    yield folder, model.predict
    model.close()


@pytest.fixture
def score_text(project, lm_folder):
    shutil.copytree(lm_folder[0], "lm")
    return lm_folder[1]


def search(project, *overrides):
    """Return the score of each hypothesis by its text, for each sequence."""
    Path("found.jsonl").unlink(missing_ok=True)
    project.run("search", *overrides)
    rows = map(json.loads, Path("found.jsonl").read_text().splitlines())
    return [{one["text"]: one["score"] for one in row["hypotheses"]} for row in rows]


@pytest.mark.parametrize(
    "network",
    [PREFIX, *(pytest.param(text, marks=pytest.mark.thorough) for text in (TRANSFORMER, OF_RETURNN))],
    ids=["prefix", "transformer", "loop"],
)
def test_a_score_is_the_decoder_s_plus_the_weighted_language_model_s(project, use, score_text, network):
    use("words", network + SEARCH)
    fused = search(project, "++search_lm", "lm/config.py", "++search_lm_weight", 0.6)
    alone = search(project, "++search_lm", "lm/config.py", "++search_lm_weight", 0)
    compared = [
        (text, score, own[text])
        for found, own in zip(fused, alone, strict=True)
        for text, score in found.items()
        if 0 < len(text.split()) < 3 and text in own  # longer ones may have been cut before their end
    ]
    assert len(compared) >= 20
    for text, score, own in compared:
        assert score == pytest.approx(own + 0.6 * score_text(text), abs=1e-3)


def test_all_commands_agree(project, use, score_text, monkeypatch):
    monkeypatch.setitem(tuning_command._NEURAL_GRID, "search_lm_weight", (0.0,))
    use("words", SEARCH + "measure_data, search_lm, search_lm_weight = 'dev', 'lm/config.py', 2.0")
    best = [next(iter(found)) for found in search(project)]
    model = tfengine.load("config.py")
    assert model.predict(["ab a", "b", "bä", "a b"]) == best
    error = json.loads(project.attempt("score", "found.jsonl", "config.py", "--json").out)["wer"]
    assert json.loads(project.run("eval", "--json").out)["wer"] == error == model.evaluate()["wer"]
    outcome = project.run("tune-lm", "--json")
    tuning = json.loads(outcome.out)
    assert outcome.err.count("model.001") == outcome.err.count("loaded the language model lm/out/model.001") == 1
    assert tuning["trials"][0] == {"search_lm_weight": 2.0, "wer": error}
    assert tuning["best"] == tuning["without"] < error and tuning["weights"] == {"search_lm_weight": 0}


@pytest.mark.thorough
def test_a_language_model_takes_the_vocabulary_of_a_trained_model(project, use, score_text):
    use("words", SEARCH)
    Path("texts.txt").write_text("".join("A " * count + "A\n" for count in range(20)))
    Path("same").mkdir()
    init = ("init", "lm", "--data", "texts.txt", "--vocab-from", "config.py", "--output", "same/lm.py")
    assert "--units follows from --vocab-from" in project.attempt(*init, "--units", "words").err
    outcome = project.attempt(*init)
    assert outcome.code == 0, outcome.err
    Path("same/lm.py").write_text(Path("same/lm.py").read_text().replace("\ndepth = ", "\ndepth = 1  # "))
    outcome = project.attempt("train", "same/lm.py", "++num_epochs", 1)
    assert outcome.code == 0, outcome.err
    assert search(project, "++search_lm", "same/lm.py")


def test_what_does_not_fit_is_refused(project, use, score_text):
    use("words", SEARCH)
    Path("texts.csv").write_text("text\nA B\n")
    Path("fewer.py").write_text(LM + UNTRAINED)
    Path("letters.csv").write_text("text\nA B E\n")
    Path("letters.py").write_text(
        Path("fewer.py").read_text().replace("words", "characters").replace("texts", "letters")
    )
    Path("untrained.py").write_text(LM)
    for path, message in [
        ("fewer.py", "lacks 1 of the model's labels, such as 'E'"),
        ("letters.py", "splits a text into other units"),
        ("untrained.py", "Train first"),
        ("words.py", "is no language model"),
        ("lm.arpa", "N-gram models are for CTC"),
        ("missing.py", "there is no such file"),
    ]:
        error = project.error("search", "++search_lm", path)
        assert f'key "search_lm": {path}: ' in error and message in error
    assert 'key "boosted_words": is for CTC' in project.error("search", "++boosted_words", "['A']")
    assert "++search_lm_weight has no effect" in project.error("search", "++search_lm_weight", 0.5)
