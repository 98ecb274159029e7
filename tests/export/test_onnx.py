"""ONNX files, run as the manual shows it, on other inputs than those of the export's own comparison."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile
import tensorflow as tf

import tfengine
from tests.export.examples import BUILT_IDS, DECODE, GREEDY_CTC, run_examples
from tests.networks import assert_close, make_batch, random_seqs
from tfengine.data import init_dataset
from tfengine.data.corpora.vocabularies.built import Recipe
from tfengine.export import onnx_file
from tfengine.export.onnx_arithmetic import OnnxArithmetic

UNTRAINED = "model, allow_random_model_init = None, True\n"
USUAL_LAYERS = """
stack = [
    {"class": "conv", "filter_size": (3,), "padding": "same", "n_out": 4, "activation": "relu"},
    {"class": "pool", "mode": "max", "pool_size": (2,), "padding": "same"},
    {"class": "batch_norm", "masked_time": True},
    {"class": "rec", "unit": "lstm", "n_out": 4, "direction": -1},
    {"class": "rec", "unit": "gru", "n_out": 4, "direction": -1},
    {"class": "rnn_cell", "unit": "standardlstm", "n_out": 4, "initial_state": 0.5},
    {"class": "self_attention", "num_heads": 2, "total_key_dim": 4, "n_out": 4, "key_shift": "distances"},
    {"class": "layer_norm"},
]
network = {f"l{n}": {**layer, "from": f"l{n - 1}" if n else "data"} for n, layer in enumerate(stack)}
network["distances"] = {"class": "relative_positional_encoding", "n_out": 2, "from": "l5"}
network["scores"] = {"class": "linear", "n_out": 5, "from": "l7"}
network["output"] = {"class": "activation", "activation": "softmax", "target": "classes", "from": "scores"}
"""


def test_onnx_holds_the_usual_layers(project):
    project.configure(UNTRAINED + USUAL_LAYERS)
    project.run("export", "--output", "tagger.onnx")
    onnx.checker.check_model("tagger.onnx", full_check=True)
    session, seqs = onnxruntime.InferenceSession("tagger.onnx"), random_seqs([5, 1, 12, 8, 30], dim=6)
    batch = {name: values for name, values in make_batch(9.0, data=seqs).items() if name != "seq_tag"}
    output, labels, lengths = session.run(["output", "labels", "labels_seq_lens"], batch)
    tags = [" ".join(map(str, row[:length])) for row, length in zip(labels, lengths, strict=True)]
    assert tags == tfengine.load("config.py").predict(seqs)
    project.configure(UNTRAINED + USUAL_LAYERS + 'del extern_data["classes"], network["output"]["target"]')
    for row, expected in zip(output, tfengine.load("config.py").predict(seqs), strict=True):
        assert_close(row[: len(expected)], expected, 1e-4)


def test_a_ctc_model_goes_from_samples_to_text_or_starts_from_features(project, use, capsys):
    use("speech", 'network["output"]["loss_opts"]["beam_width"] = 1')
    report = json.loads(project.run("export", "-o", "model.onnx", "--json").out)
    assert report["compared_on"][0] == {"audio": [1, soundfile.info("0.wav").frames]}
    onnx.checker.check_model("model.onnx", full_check=True)
    shutil.copy("3.wav", "a.wav")
    found = run_examples(GREEDY_CTC)
    assert capsys.readouterr().out == tfengine.load("config.py").predict("a.wav") + "\n"
    assert "wrote out/export/speech.002.onnx" in project.run("export", "--format", "onnx", "--from-features").out
    columns = {"data": {"column": "path", "audio": {"sample_rate": 8000, "num_feature_filters": 6}}}
    features = init_dataset({"class": "ManifestDataset", "path": "train.csv", "columns": columns}).read_seq(3)["data"]
    session = onnxruntime.InferenceSession("out/export/speech.002.onnx")
    (scores,), _ = session.run(None, {"data": features[None], "data_seq_lens": [len(features)]})
    assert_close(found["scores"], scores)


def test_a_front_end_that_cannot_be_included_is_named(project, use):
    use("speech", 'audio["post_process"] = lambda features, **_: features')
    assert 'not from samples, as "post_process" is a Python function' in project.run("export", "-o", "model.onnx").err
    assert [one.name for one in run_examples()["session"].get_inputs()] == ["data", "data_seq_lens"]


def test_a_loop_over_the_next_scores_gives_the_greedy_search(project, use):
    use("words", 'network["output_beam"]["unit"]["output"]["beam_size"] = 1')
    project.run("export", "-o", "model.onnx")
    for text in ("ab a", "bä"):
        found = run_examples(BUILT_IDS, DECODE, text=text)
        labels = [found["about"]["vocabularies"]["classes"][token] for token in found["tokens"]]
        assert " ".join(labels) == tfengine.load("config.py").predict(text) != ""


ATTENTION_POOLING = """
del extern_data["classes"]
network = {
    "keys": {"class": "linear", "n_out": 4, "from": "data"},
    "mean": {"class": "reduce", "mode": "mean", "axis": "T", "from": "keys"},
    "query": {"class": "linear", "n_out": 4, "from": "mean"},
    "energy": {"class": "dot", "from": ["keys", "query"], "red1": "F", "red2": "F", "var1": "T", "var2": None},
    "weights": {"class": "softmax_over_spatial", "from": "energy"},
    "output": {"class": "generic_attention", "weights": "weights", "base": "data"},
}
"""


def test_attention_pooling_with_the_weights_in_a_file_of_their_own(project, monkeypatch):
    monkeypatch.setattr(onnx_file, "_MOST_BYTES", 0)
    project.configure(UNTRAINED + ATTENTION_POOLING)
    project.run("export", "-o", "new/model.onnx")
    Path("new").rename("moved")
    assert Path("moved/model.onnx.data").stat().st_size == (6 * 4 + 4 * 4) * 4
    seqs = random_seqs([5, 1, 12], dim=6)
    batch = {name: values for name, values in make_batch(9.0, data=seqs).items() if name != "seq_tag"}
    (found,) = onnxruntime.InferenceSession("moved/model.onnx").run(None, batch)
    assert_close(found, np.stack(tfengine.load("config.py").predict(seqs)))


def test_an_input_that_the_engine_refuses_is_an_error(project):
    layer = '{"class": "rec", "unit": "lstm", "n_out": 2, "unroll": True, "max_seq_len": 99, "from": "data"}'
    project.configure(UNTRAINED + f'network = {{"output": {layer}}}')
    project.run("export", "-o", "model.onnx")
    with pytest.raises(Exception, match="has_more_frames_than_max_seq_len"):
        run_examples()["session"].run(None, {"data": np.zeros((1, 100, 6), "f"), "data_seq_lens": [100]})


@pytest.mark.parametrize(
    "formula", ["btf,bf->bt", "bqhf,bkhf->bhqk", "tbhf,sbh->fstb", "abc,cbd->d", "a,b->ba", "a,a->"]
)
def test_contractions_equal_einsum(formula):
    *operands, output = formula.replace("->", ",").split(",")
    random = np.random.default_rng(0)
    arrays = [random.normal(size=[2 + ord(name) % 5 for name in names]) for names in operands]
    found = OnnxArithmetic().contract(*zip(map(tf.constant, arrays), operands, strict=True), output)
    assert_close(found.numpy(), np.einsum(formula, *arrays))


@pytest.mark.parametrize(
    "options",
    [
        {"build": "characters", "eos_label": "</s>"},
        {"build": "words", "normalize": "nfkc", "lowercase": True, "punctuation": "split"},
        {"build": "spellings", "word_length": 5, "normalize": "nfkc"},
        {"build": "subwords", "size": 60},
    ],
)
def test_the_manuals_function_gives_the_ids_of_a_vocabulary(options):
    text = "It\u2019s Cafe\u0301 \ufb01ne, it\u00b4s İSTANBUL: $5! banana bandana"
    recipe = Recipe(**options, unknown_label="<unk>")
    vocabulary, text = recipe.vocabulary(Counter(recipe.split(text))), f"{text} xyz"
    names = {"about": {"text": {"x": recipe.options()}, "vocabularies": {"x": vocabulary.labels}, "target": ""}}
    exec(BUILT_IDS, names)
    assert np.ravel(names["encode"](text, "x")).tolist() == vocabulary.get_seq(text)
