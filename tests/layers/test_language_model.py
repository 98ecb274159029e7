"""The layer "kenlm", against back-off scores that are worked out from the ARPA file's numbers."""

import math

import numpy as np
import pytest

from tests.networks import Net, assert_close, make_batch, random_seqs
from tfengine.errors import UserError
from tfengine.ngram import NgramModel

NGRAMS = {  # log10 of the probability and of the back-off weight
    "<unk>": (-2.0, 0.0),
    "<s>": (-99.0, -0.3),
    "</s>": (-0.9, 0.0),
    "a": (-0.5, -0.2),
    "b": (-0.7, -0.4),
    "ab": (-1.1, -0.1),
    "<s> a": (-0.2, -0.15),
    "a b": (-0.3, -0.25),
    "b ab": (-0.4, -0.05),
    "ab </s>": (-0.1, 0.0),
    "<s> a b": (-0.05, None),
    "a b ab": (-0.12, None),
}
TOKENS = ["</s>", "a", "b", "a@@", "UNK"]
DATA = {"data": {"dim": 5, "sparse": True}}
SEQS = [[1, 2, 3, 2, 0], [3, 3, 2, 4, 1, 2, 1, 2, 3, 2], [2]]


@pytest.fixture
def layer(tmp_path):
    lines = ["\\data\\", "ngram 1=6", "ngram 2=4", "ngram 3=2"]
    for order in (1, 2, 3):
        lines += ["", f"\\{order}-grams:"]
        for words, (score, back_off) in NGRAMS.items():
            if len(words.split()) == order:
                lines.append(f"{score}\t{words}" if back_off is None else f"{score}\t{words}\t{back_off}")
    (tmp_path / "lm.arpa").write_text("\n".join([*lines, "", "\\end\\", ""]))
    (tmp_path / "vocab").write_text(repr({token: label for label, token in enumerate(TOKENS)}))
    files = {"lm_file": lambda: tmp_path / "lm.arpa", "vocab_file": str(tmp_path / "vocab")}
    return {"class": "kenlm", "bpe_merge_symbol": "@@", **files}


def last_word_score(words):
    if " ".join(words) in NGRAMS:
        return NGRAMS[" ".join(words)][0]
    return NGRAMS.get(" ".join(words[:-1]), (0, 0))[1] + last_word_score(words[1:])


def text_score(labels, *, keeps_symbol=False):
    text = " ".join(TOKENS[label] for label in labels).replace("@@ ", "")
    words = ["<s>", *(text if keeps_symbol else text.removesuffix("@@")).split()]
    words = [word if word in NGRAMS else "<unk>" for word in words]
    return math.log(10) * sum(last_word_score(words[:end][-3:]) for end in range(2, len(words) + 1))


@pytest.mark.parametrize("hoists", [False, True])
def test_the_scores_of_the_steps_sum_to_that_of_the_text(layer, hoists):
    loop = {"class": "rec", "unit": {"output": layer | {"from": "data:source"}}, "from": "data"}
    found = Net({"output": loop}, DATA, optimize_move_layers_out=hoists)(data=SEQS).seqs
    for labels, scores in zip(SEQS, found, strict=True):
        assert_close(scores.cumsum(), [text_score(labels[: end + 1]) for end in range(len(labels))])


def next_scores(labels):
    before = text_score(labels, keeps_symbol=True)
    return [text_score([*labels, label], keeps_symbol=True) - before for label in range(5)]


def test_the_dense_output_scores_each_next_token(layer):
    network = {"output": layer | {"dense_output": True, "input_step_offset": 1, "from": "data"}}
    for labels, scores in zip(SEQS, Net(network, DATA)(data=SEQS).seqs, strict=True):
        assert_close(scores, [next_scores(labels[1 : end + 1]) for end in range(len(labels))])


def test_it_follows_the_hypotheses_of_a_search(layer):
    choice = {"class": "choice", "target": "classes", "beam_size": 4, "initial_output": 0, "input_type": "log_prob"}
    unit = {
        "lm": layer | {"dense_output": True, "input_step_offset": 1, "from": "prev:output"},
        "output": choice | {"length_normalization": False, "from": "lm"},
    }
    network = {"loop": {"class": "rec", "unit": unit, "from": "data"}}
    network["output"] = {"class": "copy", "from": "extra.search:loop"}
    net = Net(network, {"data": {"dim": 4}, "classes": DATA["data"]})
    fetches = [net.output.raw_tensor, net.emitted.beams["output"].scores]
    labels, scores = net.model.run(fetches, make_batch(data=random_seqs([4]), classes=[[0]]), 0)
    assert len(set(map(tuple, labels.T))) == 4
    assert_close(scores[:, 0], [text_score(hypothesis, keeps_symbol=True) for hypothesis in labels.T])


@pytest.mark.parametrize(("text", "words"), [(None, "no such file"), ("a b c\n", "is no n-gram model")])
def test_a_bad_file_is_named(tmp_path, text, words):
    if text:
        (tmp_path / "lm.arpa").write_text(text)
    with pytest.raises(UserError, match=rf"lm\.arpa: .*{words}"):
        NgramModel(tmp_path / "lm.arpa")


def test_the_model_scores_word_by_word(layer):
    model = NgramModel(layer["lm_file"]())
    first, state = model.score(model.start(), "a")
    assert_close(np.array([first, model.score(state, "b")[0]]) / math.log(10), [-0.2, -0.05])
    assert "ab" in model and "ba" not in model and model.order == 3
