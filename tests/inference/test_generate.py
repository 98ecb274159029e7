"""`tfengine generate`. The language model is a table of bigrams, whose distributions NumPy knows."""

import contextlib
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import sentencepiece

import tfengine
from tests.manual.pages import PAGES, commands
from tests.networks import softmax
from tfengine.errors import DataError, OptionError
from tfengine.inference.generation import GenerationOptions, Generator

WORDS = ["</s>", "<unk>", "a", "b", "c", "d"]
BIGRAMS = """\
from dataclasses import dataclass
from tfengine.layers import Layer, Plan, register_layer_class
from tfengine.network.protocol.capabilities import LimitsPositions

@dataclass(frozen=True)
class Limited(LimitsPositions, Layer):
    layer_class = "limited"
    def position_limit(self, plan): return 12
    def infer(self, x, ctx): return Plan(output=x)
    def emit(self, plan, x, ctx): return x.raw_tensor
register_layer_class(Limited)

vocab = {"labels": %r, "seq_postfix": [0], "unknown_label": "<unk>"}
train = {"class": "ManifestDataset", "path": "rows.csv", "columns": {"data": {"column": "text", "vocab": vocab}}}
unit = {
    "limited": {"class": "limited", "from": "prev:output"},
    "prob": {"class": "softmax", "target": "data", "loss": "ce", "from": "limited"},
    "output": {"class": "choice", "target": "data", "beam_size": 3, "initial_output": 0, "from": "prob"},
    "end": {"class": "compare", "value": "end_label", "from": "output"},
}
unit["output"] |= {"suppress": [1], "suppress_first": [0]}
network = {"output": {"class": "rec", "from": [], "target": "data", "max_seq_len": 2, "unit": unit}}
target, allow_random_model_init = "data", True
"""
LOGITS = np.array(
    [
        [0.0, 9, 2.0, 1.0, 0.5, 0.1],
        [0.0, 0, 0.1, 0.2, 3.0, 0.3],
        [0.3, 9, 0.9, 2.0, 1.4, -0.4],
        [0.2, 0, 2.0, 0.4, 1.0, 0.6],
        [4.0, 0, 0.3, 0.1, 0.2, 1.0],
        [0.7, 0, 1.0, 0.5, 0.1, 0.0],
    ],
    "float32",
)


@pytest.fixture(scope="module")
def generate(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("bigrams")):
        Path("config.py").write_text(BIGRAMS % WORDS)
        with tfengine.load("config.py") as predictor:
            model, generator = predictor._trained.model, Generator(predictor._trained)
            model.variables.write(model.session, {"output/rec/prob/W": LOGITS})
            yield lambda prompt, **options: list(generator.generate(prompt, GenerationOptions(**options)))


def next_word_probs(word, temperature=1.0, top_k=6, top_p=1.0, banned=(1,)):
    logits = LOGITS[WORDS.index(word)].astype(float)
    logits[list(banned)] = -np.inf
    probs, order = softmax(logits / temperature), np.argsort(-logits)
    probs[order[top_k:]] = 0
    probs /= probs.sum()
    probs[order[np.searchsorted(np.cumsum(probs[order]), top_p) + 1 :]] = 0
    return probs / probs.sum()


@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 0.5}, {"top_k": 3}, {"top_p": 0.7}, {"temperature": 3.0, "top_k": 3, "top_p": 0.7}],
    ids=str,
)
def test_two_sampled_words_have_the_joint_distribution_of_numpy(generate, options):
    count, expected = 3000, {}
    for first, p in zip(WORDS, next_word_probs("a", banned=(0, 1), **options), strict=True):
        for second, q in zip(WORDS, next_word_probs(first, **options), strict=True):
            expected[f"d a {first} {second}".removesuffix(" </s>")] = p * q
    found = Counter(generate("d a", max_tokens=2, count=count, **options))
    assert found.total() == count and all(expected[text] for text in found)
    for text, p in expected.items():
        assert abs(found[text] - count * p) <= 4 * np.sqrt(count * p * (1 - p)) + 1, text


def greedy(words, size, most):
    for step in range(most):
        seen = {tuple(words[at : at + size]) for at in range(len(words) - size + 1)} if size else set()
        repeats = [WORDS.index(ngram[-1]) for ngram in seen if list(ngram[:-1]) == words[len(words) - size + 1 :]]
        best = WORDS[next_word_probs(words[-1], banned=[1, *repeats, *([] if step else [0])]).argmax()]
        if best == "</s>":
            break
        words = [*words, best]
    return " ".join(words)


@pytest.mark.parametrize("size", [None, 1, 2, 3, 9])
@pytest.mark.parametrize("prompt", ["a", "a b a", "c"])
def test_greedy_decoding_and_blocked_ngrams(generate, prompt, size):
    found = generate(prompt, temperature=0, max_tokens=8, no_repeat_ngram=size)
    assert found == [greedy(prompt.split(), size, 8)]


def test_a_seed_repeats_its_texts_whatever_the_count(generate):
    many = generate("a", seed=1, count=64)
    assert many[:3] == generate("a", seed=1, count=3) != generate("a", seed=2, count=3)
    assert many[:32] != many[32:] and generate("a", count=5) == generate("a", seed=42, count=5)


def test_the_prompt_stays_as_written_and_no_label_in_it_ends_the_text(generate):
    assert generate("a  zebra ", temperature=0) == ["a  zebra c"]
    assert generate("c </s> b", temperature=0, max_tokens=2) == ["c </s> b a b"]
    assert generate("", temperature=0, max_tokens=2) == ["a b"]


def test_what_does_not_fit_into_the_positions_is_refused(generate):
    assert len(generate("a b", temperature=0)[0].split()) == 12
    with pytest.raises(OptionError, match=r'11 do not fit into the 12 positions of the layer "output/limited". .* 10'):
        generate("a b", max_tokens=11)
    with pytest.raises(DataError, match=r'the prompt .*takes 13 positions, but the layer "output/limited" has 12'):
        generate("a " * 12)


@pytest.mark.parametrize(
    ("vocab", "prompt", "follows", "expected"),
    [
        (
            {"class": "CharacterTargets", "labels": list("$? ab"), "seq_postfix": [0]},
            "a ",
            {" ": "b", "b": "a"},
            "a ba",
        ),
        (
            {"class": "SentencePieces", "model_file": "pieces.model", "add_eos": True},
            "ab a ",
            {"a": "b", "b": "▁", "▁": "a"},
            "ab ab a",
        ),
    ],
    ids=["characters", "subwords"],
)
def test_a_prompt_may_end_with_a_space_or_within_a_word(project, vocab, prompt, follows, expected):
    options = {"model_prefix": "pieces", "model_type": "char", "minloglevel": 2, "vocab_size": 6}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(["ab a b"]), **options)
    keys = f'train["columns"]["data"]["vocab"] = {vocab}; del unit["output"]["suppress_first"]'
    project.configure(keys, base=BIGRAMS % WORDS)
    with tfengine.load("config.py") as predictor:
        trained = predictor._trained
        ids = trained.inputs.vocabularies["data"].ids
        table = np.zeros([len(ids)] * 2, "float32")
        table[[ids[symbol] for symbol in follows], [ids[symbol] for symbol in follows.values()]] = 1
        trained.model.variables.write(trained.model.session, {"output/rec/prob/W": table})
        options = GenerationOptions(temperature=0, max_tokens=len(follows))
        assert list(Generator(trained).generate(prompt, options)) == [expected]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--temperature -1", "--temperature: must be a finite number of at least 0"),
        ("--temperature nan", "--temperature: must be a finite number"),
        ("--top-p 0", "--top-p: must be above 0 and at most 1"),
        ("--seed 1 ++random_seed 2", "--seed replaces ++random_seed"),
        ("++allow_random_model_init True", 'needs a decoder loop with one "choice" layer, and this network has none'),
    ],
)
def test_bad_arguments_and_networks_are_refused(project, arguments, message):
    assert message in project.error("generate", "1", *arguments.split())


def test_the_manuals_language_model_continues_as_it_scores(project):
    Path("config.py").unlink()
    Path("stories.txt").write_text("Once upon a time there was a cat\nOnce upon a time there was a bee\n" * 10)
    init, train, greedy_run, sampled_run = commands(PAGES["generate"])
    for command in (init, [*train, "++num_epochs", 1]):
        assert project.attempt(*command).code == 0
    text = project.attempt(*greedy_run).out.removesuffix("\n")
    assert text.startswith("Once upon a time") and "\n" not in text
    with tfengine.load("config.py") as predictor:
        trained = predictor._trained
        vocabulary = trained.inputs.vocabularies["data"]
        labels, given = vocabulary.get_seq(text), len(vocabulary.get_seq("Once upon a time")) - 1
        best = trained.run([{"data": np.array(labels)}], ["text"])["output"][0].argmax(-1).tolist()
    assert len(labels) > given + 1 and best[given:-1] == labels[given:-1]
    texts = [json.loads(line)["text"] for line in project.attempt(*sampled_run, "--json").out.splitlines()]
    assert len(texts) == 5 and all(text.startswith("Once upon a time") for text in texts)


def test_an_encoder_decoder_answers_as_a_search_with_one_hypothesis(project, use):
    use("words", 'network["output_beam"]["unit"]["output"]["beam_size"] = 1')
    answer = project.run("predict", "ab a").out.partition("\t")[2]
    assert answer.strip() and project.run("generate", "ab a").out == answer
    assert "is empty, but the model has an encoder" in project.error("generate")
