"""`tfengine predict`, against the tasks that read datasets."""

import json
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile

import tfengine
from tfengine.errors import DataError

RECORDINGS, TEXTS = [f"{number}.wav" for number in range(4)], ["ab a", "b", "bä", "a b"]
UNTRAINED = "model, allow_random_model_init = None, True\n"


def printed(project, *arguments):
    return [line.split("\t") for line in project.run("predict", *arguments).out.splitlines()]


def forwarded(project):
    project.run("forward", "++forward_data", "dev", "++output_file", "out.hdf", "++forward_override_hdf_output", "True")
    with h5py.File("out.hdf") as file:
        seqs = np.split(file["inputs"][:], np.cumsum(file["seqLengths"][:, 0])[:-1])
        return dict(zip(file["seqTags"].asstr(), seqs, strict=True))


@pytest.mark.parametrize(("name", "inputs"), [("speech", RECORDINGS), ("words", TEXTS)])
def test_the_results_are_those_of_a_search_and_need_no_data(project, use, name, inputs):
    use(name, "print('chatter')")
    figures = json.loads(project.run("search", "++search_data", "dev", "++search_output_file", "x.txt", "--json").out)
    expected = Path("x.txt").read_text("utf-8").splitlines()
    assert any(expected) and figures["file"] == "x.txt" and 0 <= figures["sequence_error"] <= 1
    os.remove("train.csv")
    assert printed(project, *inputs) == [list(pair) for pair in zip(inputs, expected, strict=True)]
    found = json.loads(project.run("predict", inputs[0], "--json").out)
    assert (found["input"], found["result"]) == (inputs[0], expected[0])
    assert name == "speech" or expected[0] in [hypothesis["text"] for hypothesis in found["hypotheses"]]


def test_a_recording_gets_the_features_of_its_dataset_in_every_form(project, use):
    use("speech", 'forward_output_layer = "conv"')
    expected = forwarded(project)["2.wav"]
    with tfengine.load("config.py") as model:
        whole = soundfile.read("2.wav", dtype="int16")
        for found in [model.predict(whole), *model.predict([Path("2.wav"), "0.wav", soundfile.read("2.wav")])[::2]]:
            np.testing.assert_allclose(found, expected, atol=1e-5)
        with pytest.raises(DataError, match=r"input 1: has the shape \(800,\), not \(None, 6\)"):
            model.predict(np.zeros(800))


def test_a_tagger_and_a_classifier_name_their_best_classes(project, use):
    tagging = """
columns["classes"]["vocab"] = "words"
network = embedding(width=8) | {"output": {"class": "softmax", "target": "classes", "from": "embedding"}}
"""
    use("words", UNTRAINED + tagging)
    scores = forwarded(project)["row-0"]
    best, found = scores.argmax(1), json.loads(project.run("predict", "ab a", "--json").out)["probabilities"]
    np.testing.assert_allclose([[position[tag] for tag in "ABE"] for position in found], scores, rtol=1e-5)
    assert printed(project, "ab  a") == [["ab  a", " ".join("ABE"[label] for label in best)]]
    pooling = """
        columns["classes"]["vocab"] = "labels"
        network["mean"] = {"class": "reduce", "mode": "mean", "axis": "T", "from": "embedding"}
        network["output"]["from"] = "mean"
    """
    project.configure(pooling, base=Path("config.py").read_text())
    (scores,), found = forwarded(project)["row-2"], json.loads(project.run("predict", "bä", "--json").out)
    assert found["result"] == ["A B", "A B A", "B", "B E"][scores.argmax()]
    assert found["score"] == pytest.approx(scores.max()) and next(iter(found["probabilities"])) == found["result"]
    assert found["probabilities"] == pytest.approx(
        dict(zip(["A B", "A B A", "B", "B E"], scores.tolist(), strict=True))
    )
    logits = 'network["output"] |= {"activation": None, "loss": "ce", "loss_opts": {"input_type": "logits"}}'
    for change in ('network["output"] |= {"class": "linear", "activation": "log_softmax"}', logits):
        project.configure(change + "\n", base=Path("config.py").read_text())
        best = json.loads(project.run("predict", "bä", "--json", "--nbest", 2).out)["probabilities"]
        assert best == pytest.approx(dict(list(found["probabilities"].items())[:2]))


LANGUAGE_MODELS = {
    "delayed": """embedding("data:delayed", width=4) | {
        "output": {"class": "softmax", "loss": "ce", "from": "embedding"}}""",
    "loop": 'transformer_decoder(None, depth=1, width=4, heads=1, target="data", label_smoothing=0)',
}


@pytest.mark.parametrize("kind", LANGUAGE_MODELS)
def test_a_language_model_gives_the_log_probability_that_eval_averages(project, kind):
    Path("lines.txt").write_text("A B a\n")
    config = f"""
from tfengine.blocks import embedding, transformer_decoder
dev = {{"class": "LmDataset", "corpus_file": "lines.txt", "orth_post_process": "lowercase",
       "orth_vocab": {{"labels": ["</s>", "a", "b"], "seq_postfix": [0]}},
       "add_delayed_seq_data": True, "delayed_seq_data_start_symbol": "</s>"}}
target, batch_size, network = "data", 100, {LANGUAGE_MODELS[kind]}
"""
    project.configure(UNTRAINED, base=config)
    mean = json.loads(project.run("eval", "--json").out)["dev_score"]
    found = json.loads(project.run("predict", "A B a", "--json").out)
    assert (found["result"], found["perplexity"]) == pytest.approx((-4 * mean, np.exp(mean)), rel=1e-5)


def test_arrays_for_several_keys(project):
    project.configure(f"""
        {UNTRAINED.strip()}
        extern_data, context_window = {{"data": {{"dim": 2}}, "gain": {{"shape": ()}}}}, 3
        train = dev = None
        network = {{"output": {{"class": "combine", "kind": "mul", "from": ["data", "data:gain"]}}}}
    """)
    np.save("x.npy", [[1.0, 2.0]])
    assert json.loads(printed(project, '{"data": "x.npy", "gain": 3}')[0][1]) == [[0, 0], [3, 6], [0, 0]]
    assert 'x.npy: the network reads 2 keys. Give a dict {"data": ..., "gain": ...}' in project.error(
        "predict", "x.npy"
    )


def test_bad_input_is_named(project, use):
    use("speech")
    outcome = project.attempt("predict", "config.py", "0.wav", "gone.wav")
    assert outcome.code == 1 and outcome.out.count("\n") == 1 and "there is no audio file gone.wav" in outcome.err
    use("words")
    assert """AB: 'A' is not in the vocabulary. Did you mean "ab"?""" in project.error("predict", "AB")
    assert '0.wav: is a recording, but the key "data" takes text' in project.error("predict", "0.wav")
    assert "--nbest: the beam holds 2" in project.error("predict", "a", "--json", "--nbest", 3)
    assert "' ': is empty" in project.error("predict", " ")
    use("words", UNTRAINED + 'columns["data"]["vocab"] = {"build": "characters", "unknown_label": "?"}')
    assert 'aB: has 1 symbol that the vocabulary lacks. Did you mean "ab"?' in project.run("predict", "aB").err
