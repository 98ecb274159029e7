"""How a built vocabulary turns text into symbols."""

import io
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import sentencepiece

from tfengine.data import init_dataset
from tfengine.data.corpora.detokenizer import Detokenizer
from tfengine.data.corpora.vocabularies.built import Recipe
from tfengine.errors import UserError

UNKNOWN = {"unknown_label": "<unk>"}


def build(texts, **options):
    recipe = Recipe(**options)
    return recipe.vocabulary(Counter(symbol for text in texts for symbol in recipe.split(text)))


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        ({}, "Cafe\u0301, \ufb01ne", "Café, \ufb01ne"),
        ({"normalize": "nfkc"}, "\ufb01ne \uff21\u00b2 it\u00b4s", "fine A2 it\u00b4s"),
        ({"lowercase": True}, "İSTANBUL Straße ΟΔΟΣ", "istanbul straße οδος"),
        ({"punctuation": "split"}, "Card? It\u2019s $5.", "Card ? It ' s $ 5 ."),
        ({"punctuation": "remove"}, "'It\u2019s well-known,' 'he' said: $5!", "It's well known he said $5"),
    ],
)
def test_the_form_of_a_text(options, text, expected):
    vocabulary = build([text], build="characters", **options)
    assert vocabulary.decode(vocabulary.get_seq(text)) == vocabulary.as_reference(text) == expected


def test_rare_words_train_the_unknown_word():
    texts = ["a b a c", "b a d"]
    assert build(texts, build="words", min_count=2, **UNKNOWN).get_seq("a b c e") == [1, 2, 0, 0]
    assert build(texts, build="words", size=2, **UNKNOWN).labels == ["<unk>", "a"]


def test_subwords_are_those_of_sentencepiece():
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("aabcdeé.-"), random.integers(1, 9))) for _ in range(600)]
    texts, unseen = [" ".join(random.choice(words[:400], 8)) for _ in range(300)], " ".join(words[400:])
    vocabulary = build(texts, build="subwords", size=200, eos_label="</s>", **UNKNOWN)
    model = io.BytesIO()
    options = {"model_type": "bpe", "vocab_size": 199, "character_coverage": 1, "bos_id": -1, "eos_id": -1}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(texts), model_writer=model, **options)
    peer = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    assert len(vocabulary.labels) == 200 and vocabulary.split(unseen) == peer.encode(unseen, out_type=str)
    assert vocabulary.get_seq(unseen)[-1] == 0 and vocabulary.decode(vocabulary.get_seq(unseen)) == unseen
    assert Detokenizer(vocabulary).pieces(vocabulary.get_seq(unseen)) == unseen  # as a search writes it
    assert vocabulary.decode(vocabulary.get_seq("a? b")) == "a<unk> b"


def test_subwords_keep_every_character_however_small_their_number():
    assert build(["一二三 四五"], build="subwords", size=3).split("五一") == ["\u2581", "五", "一"]


def manifest(words, spellings):
    Path("m.csv").write_text('text\n"Oh, wonderful"\n')
    columns = {"data": {"column": "text", "vocab": words}, "spelling": {"column": "text", "vocab": spellings}}
    return init_dataset({"class": "ManifestDataset", "path": "m.csv", "columns": columns})


def test_spellings_have_a_row_for_each_word_and_keep_its_ends(scratch):
    split = {"punctuation": "split"}
    dataset = manifest({"build": "words", **split}, {"build": "spellings", "word_length": 5, **split})
    seq, labels = dataset.read_seq(0), np.array(["", *dataset.labels["spelling"][1:]])
    assert seq["spelling"].shape == (len(seq["data"]), 5) and dataset.tensor("spelling").available_for_inference
    assert list(map("".join, labels[seq["spelling"]])) == ["Oh", ",", "woful"]


@pytest.mark.parametrize(
    ("words", "spellings", "message"),
    [
        ("words", {"build": "spellings", "word_length": 5, "punctuation": "split"}, 'the same "punctuation"'),
        ("words", "spellings", '"word_length": missing'),
        ("subwords", "characters", '"size": missing'),
        ({"build": "words", "min_count": 2}, "characters", '"unknown_label": missing'),
        ({"build": "words", "word_length": 2}, "characters", '"word_length": is for'),
    ],
)
def test_options_that_do_not_fit_are_refused(scratch, words, spellings, message):
    with pytest.raises(UserError, match=message):
        manifest(words, spellings)
