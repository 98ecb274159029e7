"""Forced prefixes, suppressed labels and several end labels, against an enumeration in NumPy."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from tests.layers.test_search import hypotheses, params_for, searcher
from tests.networks import assert_close, plan, random_seqs, softmax
from tfengine.errors import NetworkError
from tfengine.layers.search import ChoiceLayer

DATA = {"data": {"dim": 4}, "classes": {"dim": 5, "sparse": True}}
START, ENDS, STEPS = 4, (1, 3), 5


def bigram_decoder(ends=ENDS, **choice):
    unit = {
        "prob": {"class": "softmax", "target": "classes", "loss": "ce", "from": "prev:output"},
        "output": {"class": "choice", "target": "classes", "initial_output": START, "from": "prob", **choice},
        "end": {"class": "compare", "value": ends, "from": "output"},
    }
    loop = {"class": "rec", "from": [], "unit": unit, "target": "classes", "max_seq_len": STEPS, "include_eos": True}
    return {"output": loop}


@pytest.mark.parametrize(("normalizes", "scale"), [(True, 1.0), (False, 0.3)])
def test_a_wide_beam_finds_exactly_the_allowed_sequences(normalizes, scale):
    """The prefix holds an end label and a suppressed one, and label 0, which pads ended hypotheses, is suppressed."""
    constraints = {"prefix": [[0, 2], 3], "suppress": [0], "suppress_first": [1]}
    network = bigram_decoder(beam_size=80, length_normalization=normalizes, prob_scale=scale, **constraints)
    net = searcher(network, extern_data=DATA)
    params = params_for(net)
    probs = softmax(params["output/rec/prob/W"] + params["output/rec/prob/b"])
    expected = {}
    for first, count in itertools.product([0, 2], [1, 2, 3]):
        for free in itertools.product([1, 2, 3, 4], repeat=count):
            if free[0] != 1 and not set(free[:-1]) & set(ENDS) and (free[-1] in ENDS or count == STEPS - 2):
                score = np.log(probs[START, first] / probs[START, [0, 2]].sum())
                score += np.log(probs[[3, *free[:-1]], free]).sum()
                expected[first, 3, *free] = scale * score / (count if normalizes else 1)
    (found,) = hypotheses(net, random_seqs([2]))
    assert found.keys() == expected.keys()
    assert_close([found[labels] for labels in expected], list(expected.values()))


@pytest.mark.parametrize("search", [False, True])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefix": [1, [2, 5]]}, '"prefix": 5 is no label. They lie in 0 to 4'),
        ({"prefix": [[]]}, '"prefix": has an empty list'),
        ({"suppress_first": [-1]}, '"suppress_first": -1 is no label'),
        ({"suppress": [0, 1, 2], "suppress_first": [3, 4]}, '"suppress": leaves no label'),
    ],
)
def test_bad_constraints_are_refused(options, message, search):
    with pytest.raises(NetworkError, match=message):
        plan(bigram_decoder(beam_size=2, **options), DATA, search=search)


def test_the_end_labels_have_to_include_that_of_the_vocabulary():
    plan(bigram_decoder(beam_size=2), DATA, search=True, end_labels={"classes": 3})
    with pytest.raises(NetworkError, match="the target's vocabulary ends sequences with 2"):
        plan(bigram_decoder(beam_size=2), DATA, search=True, end_labels={"classes": 2})
    with pytest.raises(NetworkError, match='"value": a list needs a label'):
        plan(bigram_decoder([], beam_size=2), DATA, search=True)


CONFIG = """\
from tfengine.blocks import attention_decoder, embedding
columns = {
    "data": {"column": "text", "vocab": "characters"},
    "classes": {"column": "words", "vocab": {"labels": ["</s>", "fr", "x", "y"], "seq_postfix": [0]}},
}
train = dev = {"class": "ManifestDataset", "path": "rows.csv", "columns": columns}
network = embedding(width=4) | attention_decoder("embedding", width=4, beam_size=2, max_length=4)
network["output_beam"]["unit"]["output"] |= {"prefix": [1], "suppress": [0, 1, 3]}
allow_random_model_init, batch_size = True, 100
"""


def test_the_prefix_is_in_no_text_and_in_no_reference(project):
    import tensorflow as tf

    Path("rows.csv").write_text("text,words\nab,fr x x x\n")
    project.configure(base=CONFIG)
    assert project.run("predict", "ab").out == "ab\tx x x\n"
    report = project.run("search", "++search_data", "dev", "++search_output_file", "found.txt", "--json").out
    assert Path("found.txt").read_text() == "x x x\n" and json.loads(report)["token_error"] == 0
    assert json.loads(project.attempt("score", "found.txt", "config.py", "--json").out)["wer"] == 0
    project.run("export", "--output", "saved")
    outputs = tf.saved_model.load("saved").signatures["from_text"](text=tf.constant(["ab"]))
    assert outputs["text"].numpy().tolist() == [b"x x x"] and outputs["labels"].numpy().tolist() == [[1, 2, 2, 2]]


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("constraints", [{}, {"prefix": [[5, 6, 7, 8]], "suppress": [0, 2], "prob_scale": 0.5}])
def test_a_search_among_each_hypothesis_s_best_labels_finds_the_same(constraints, native, monkeypatch):
    def search():
        network = bigram_decoder(ends=list(range(20, 60)), beam_size=3, **constraints)
        data = {**DATA, "classes": {"dim": 200, "sparse": True}}
        net = searcher(network, extern_data=data, run={"native_kernels": native})
        params_for(net)
        return hypotheses(net, random_seqs([2, 1]))

    shortlisted = search()
    monkeypatch.setattr(ChoiceLayer, "needs_only_best_labels", lambda _: False)
    for found, expected in zip(shortlisted, search(), strict=True):
        assert list(found) == list(expected)
        assert constraints or len(set(map(len, found))) > 1  # some have ended early
        assert_close(list(found.values()), list(expected.values()))
