"""An export tokenises as the engine does."""

import json
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfengine
from tests.export.examples import BUILT_IDS, run_examples
from tfengine.data.corpora.vocabularies.built import Recipe
from tfengine.export.text_ops import spell
from tfengine.export.tokenizing import TextToLabels

TEXTS = [
    "'It\u2019s well-known,' 'he' '' said: $5!",
    " Cafe\u0301\u00a0 Vie\u0323\u0302t \u1112\u1161\u11ab \u212b\tbanana bandana",
    "İSTANBUL ΟΔΟΣ \ufb01ne \uff21\u00b2 it\u00b4s \uff76\uff9e",
    "",
    "aaaa aaa unbelievably",
]


@pytest.mark.parametrize(
    "options",
    [
        {"build": "characters", "lowercase": True, "punctuation": "remove"},
        {"build": "spellings", "word_length": 5, "normalize": "nfkc", "punctuation": "split"},
        {"build": "subwords", "size": 110, "eos_label": "</s>"},
    ],
)
def test_stock_ops_give_the_labels_of_the_vocabulary(options):
    recipe, cells = Recipe(**options, unknown_label="<unk>"), [" ".join(text.split()) for text in TEXTS]
    vocabulary = recipe.vocabulary(Counter(symbol for text in [*cells[:-1], "aa"] for symbol in recipe.split(text)))
    labels, lengths = TextToLabels(vocabulary)(tf.constant(TEXTS))
    found = [row[:length].ravel().tolist() for row, length in zip(labels.numpy(), lengths.numpy(), strict=True)]
    assert found == [vocabulary.get_seq(text) for text in cells]
    if recipe.build != "spellings":
        texts = spell(labels, lengths, vocabulary, ()).numpy()
        assert [text.decode() for text in texts] == [vocabulary.decode(ids) for ids in found]


def test_stock_ops_normalise_marks_in_any_order():
    random = np.random.default_rng(0)
    alphabet = list("aeo\u00ea\u03b1\u0627\u1112\u1161\u11ab\u0301\u0302\u0313\u031b\u0323\u0345\u064e\u0651\u0654")
    texts = ["".join(random.choice(alphabet, 8)) for _ in range(500)]
    recipe = Recipe(build="characters")
    vocabulary = recipe.vocabulary(Counter(recipe.split("|".join(texts))))
    labels, lengths = TextToLabels(vocabulary)(tf.constant(texts))
    found = [vocabulary.decode(row[:length]) for row, length in zip(labels.numpy(), lengths.numpy(), strict=True)]
    assert found == [unicodedata.normalize("NFC", text) for text in texts]


@pytest.mark.parametrize(("kind", "units"), [("classifier", "words"), ("transformer", "subwords")])
def test_a_generated_model_is_exported_with_its_front_end(project, kind, units):
    rows = [
        f"{start} {colour} {thing}.,{colour}" for start in ("A", "The") for colour in ("red", "blue") for thing in "xyz"
    ]
    Path("t.csv").write_text("\n".join(["text,label", *rows]))
    outcome = project.attempt("init", kind, "--data", "t.csv", "--dev", "t.csv", "--units", units, "--overwrite")
    assert outcome.code == 0, outcome.err
    project.configure(base=Path("config.py").read_text().replace("depth = 2", "depth = 1"))
    project.run("train", "++num_epochs", 1)
    Path("t.csv").unlink()
    project.run("export", "-o", "saved")
    texts = ["THE reddish x!", "blue"]
    found = tf.saved_model.load("saved").signatures["from_text"](text=tf.constant(texts))
    with tfengine.load("config.py") as model:
        predicted = model.predict(texts, details=True)
    assert [text.decode() for text in found["text"].numpy()] == [one["result"] for one in predicted]
    assert json.loads(Path("saved/assets.extra/model.json").read_text())["text"]["data"]["build"] == units
    if kind == "classifier":
        np.testing.assert_allclose(found["output"].numpy().max(1), [one["score"] for one in predicted], rtol=1e-4)
        project.run("export", "-o", "model.onnx")
        names = run_examples(BUILT_IDS, text=texts[0])
        np.testing.assert_allclose(names["session"].run(["output"], names["inputs"])[0], found["output"][:1], rtol=1e-4)
