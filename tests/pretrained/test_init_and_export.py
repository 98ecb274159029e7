"""From `tfengine init --from` through fine-tuning to a folder that Transformers loads, on tiny models."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tokenizers
import torch

import tfengine
from tests.pretrained.tiny_models import batch_of_one, load_peer, save_model, token_ids
from tfengine.data.corpora.vocabularies import make_vocabulary
from tfengine.export import text_ops

WORDS = {"ox": "animal", "elk": "animal", "oak": "plant", "rye": "plant"}
TEXTS = [f"{word} {'a' * count} {other}" for word in WORDS for count in (1, 2, 3) for other in WORDS]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    one_layer = {"num_hidden_layers": 1, "max_position_embeddings": 40}
    save_model(folder / "bert", "bert", "", **one_layer)
    save_model(folder / "roberta", "roberta", "ForMaskedLM", **one_layer)
    save_model(folder / "gpt2", "gpt2", "ForCausalLM", n_layer=1)
    save_model(folder / "llama", "llama", "ForCausalLM", num_key_value_heads=2, dtype=torch.bfloat16, **one_layer)
    save_model(
        folder / "t5", "t5", "ForSeq2SeqLM", num_layers=1, feed_forward_proj="gated-gelu", tie_word_embeddings=False
    )
    return folder


@pytest.fixture(autouse=True)
def rows(project):
    lines = [
        f"{text},{WORDS[text.split()[0]]},{' '.join(WORDS.get(word, 'O') for word in text.split())}" for text in TEXTS
    ]
    Path("rows.csv").write_text("\n".join(["text,label,tags", *lines]) + "\n")
    with torch.no_grad():
        yield


def init(project, *arguments):
    outcome = project.attempt("init", *arguments, "--overwrite")
    assert outcome.code == 0, outcome.err
    return outcome.out


def init_error(project, *arguments):
    before = Path("config.py").read_text()
    outcome = project.attempt("init", *arguments, "--overwrite")
    assert outcome.code == 1 and "Traceback" not in outcome.err and Path("config.py").read_text() == before
    return outcome.err


def export(project, auto_class):
    project.run("export", "--format", "huggingface", "--output", "exported")
    return load_peer("exported", auto_class)


def test_a_classifier_learns_and_transformers_gives_its_scores(project, models):
    report = init(project, "classifier", "--from", models / "bert", "--data", "rows.csv", "--dev", "rows.csv")
    assert '"label": 2 classes' in report and "with a new head" in report
    assert len(Path("config.py").read_text().splitlines()) < 40
    project.run(
        "train", "++learning_rate", 0.005, "++num_epochs", 12, "++max_seqs", 12, "++dropout", 0, "++save_interval", 12
    )
    with tfengine.load("config.py") as model:
        found = model.predict(TEXTS, details=True)
    assert [entry["result"] for entry in found] == [WORDS[text.split()[0]] for text in TEXTS]
    peer = export(project, "ForSequenceClassification")
    for text, entry in list(zip(TEXTS, found, strict=True))[::7]:
        scores = peer(batch_of_one(token_ids("exported", text))).logits[0].softmax(-1)
        assert peer.config.id2label[int(scores.argmax())] == entry["result"]
        assert float(scores.max()) == pytest.approx(entry["score"], abs=1e-5)

    assert "exists. Choose another --output" in project.error("export", "--format", "huggingface", "-o", "exported")
    assert "holds the model that the config starts from" in project.error(
        "export", "--format", "huggingface", "-o", models / "bert", "--overwrite"
    )
    project.configure('network["encoder1_ff_wide"]["activation"] = "relu"', base=Path("config.py").read_text())
    assert "'gelu' -> 'relu'" in project.error("export", "--format", "huggingface", "-o", "other")
    assert not Path("other").exists()


def test_a_tagger_has_a_label_for_each_word(project, models):
    init(project, "tagger", "--from", models / "roberta", "--data", "rows.csv", "--target", "tags", "--lora", 2)
    project.run("train", "++learning_rate", 0.03, "++num_epochs", 2, "++max_seqs", 4)
    tags = project.run("predict", "ox aa rye").out.split("\t")[1].split()
    peer = export(project, "ForTokenClassification")
    best = peer(batch_of_one(token_ids("exported", " ox aa rye"))).logits[0].argmax(-1)
    assert tags == [peer.config.id2label[int(best[start])] for start in (1, 4, 7)]
    assert "accuracy" in project.run("eval").out
    assert "tfengine init --from exported" in project.attempt("predict", "exported", "ox").err
    init(project, "--from", "exported")
    assert project.run("predict", "ox aa rye").out.split("\t")[1].split() == tags


def test_data_in_memory_replaces_the_file(project, models):
    init(project, "tagger", "--from", models / "roberta", "--data", "rows.csv", "--target", "tags", "--lora", 2)
    words = [text.split() for text in TEXTS]
    data = (words, [[len(word) for word in row] for row in words])
    (epoch,) = tfengine.train("config.py", train=data, dev=data, num_epochs=1)
    with tfengine.load("config.py") as model:
        assert model.evaluate(data)["score"] == pytest.approx(epoch["dev_score"], rel=1e-4)
        assert [type(tag) for tag in model.predict([["ox", "aa"]])[0]] == [int, int]


def test_an_encoder_without_a_head_gives_the_mean_of_its_vectors(project, models):
    assert "tfengine predict config.py" in init(project, "--from", models / "bert")
    assert "fits the network" in project.run("check").out
    found = json.loads(project.run("predict", "rye", "--json").out)["result"]
    expected = export(project, "")(batch_of_one(token_ids("exported", "rye"))).last_hidden_state[0].mean(0)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("family", "flags"), [("gpt2", []), ("llama", ["--lora", 2])])
def test_a_language_model_continues_a_prompt_as_transformers_does(project, models, family, flags):
    init(project, "--from", models / family, "--data", "rows.csv", "--input", "text", *flags)
    project.run("train", "++learning_rate", 0.02, "++num_epochs", 1, "++max_seqs", 2)
    found = json.loads(project.run("generate", "oak a", "--max-tokens", 8, "--temperature", 0, "--json").out)["text"]
    peer, prompt = export(project, "ForCausalLM"), batch_of_one(token_ids("exported", "oak a"))
    ids = peer.generate(prompt, max_new_tokens=8, do_sample=False)[0].tolist()
    assert found == decode(ids) != "oak a"
    before = load_peer(models / family, "ForCausalLM").float().state_dict()
    changed = {name.split(".")[-2] for name, value in peer.state_dict().items() if not value.equal(before[name])}
    assert changed == {"q_proj", "k_proj", "v_proj", "o_proj", "down_proj"} if flags else "wte" in changed


def decode(ids):
    return tokenizers.Tokenizer.from_file("exported/tokenizer.json").decode(ids)


def test_t5_answers_as_transformers_does(project, models):
    options = ["--option", "text_prefix=say: ", "--option", "max_length=8"]
    init(project, "--from", models / "t5", "--data", "rows.csv", *options, "--target", "label")
    assert "is not fine-tuned" in project.run("predict", "ox").err
    assert "++beam_size has no effect" in project.error("generate", "ox", "++beam_size", 4)
    assert "predict takes its inputs as arguments" in project.error("predict", "ox", "++test", "rows.csv")
    assert 'export does not read "mixed_precision"' in project.error("export", "++mixed_precision", "bfloat16")
    project.run("train", "++learning_rate", 0.03, "++num_epochs", 1, "++max_seqs", 2)
    found = project.run("predict", "ox a oak").out.rstrip("\n").split("\t")[1]
    peer, source = export(project, "ForSeq2SeqLM"), token_ids("exported", "say: ox a oak")
    assert (
        found
        == decode(peer.generate(batch_of_one(source), max_new_tokens=8, do_sample=False)[0].tolist()).strip()
        != ""
    )


@pytest.mark.parametrize("family", ["bert", pytest.param("t5", marks=pytest.mark.thorough)])
def test_a_saved_model_takes_token_ids(project, models, family):
    init(project, "--from", models / family, *(["--option", "max_length=8"] if family == "t5" else []))
    expected, ids = json.loads(project.run("predict", "rye", "--json").out)["result"], token_ids(models / family, "rye")
    project.run("export", "-o", "saved")
    run = tf.saved_model.load("saved").signatures["serving_default"]
    found = run(data=tf.constant([ids]), data_seq_lens=tf.constant([len(ids)]))
    if family == "t5":
        assert found["text"][0].numpy().decode() == expected
    else:
        np.testing.assert_allclose(found["output"][0], expected, atol=1e-5)


def test_a_saved_model_spells_tokens_as_the_tokenizer_does(models):
    vocabulary = make_vocabulary({"class": "Tokenizer", "tokenizer_file": f"{models}/bert/tokenizer.json"})
    ids = vocabulary.get_seq(" größe 日本\nx ")
    assert text_ops.spell(tf.constant([ids]), tf.constant([len(ids)]), vocabulary, [2])[0] == "größe 日本\nx".encode()


def test_long_texts_are_cut_only_for_a_classifier(project, models):
    with open("rows.csv", "a") as file:
        file.write(f"{'ox ' * 20},animal,{'O ' * 20}\n")
    data = ["--data", "rows.csv", "--dev", "rows.csv"]
    assert "to 40 tokens. Longer texts lose their ends" in init(project, "classifier", "--from", models / "bert", *data)
    error = init_error(project, "tagger", "--from", models / "bert", *data, "--target", "tags")
    assert "rows.csv:50" in error and "has 62 tokens, but the model takes 40" in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("classifier --from bert", 'has no head for the task "classifier". Pass --data'),
        ("--from bert --data rows.csv", "Write init classifier or init tagger"),
        ("ctc --from gpt2 --data rows.csv", 'cannot become a "ctc". Choose lm'),
        ("--from gpt2 --language fr", 'option "language": unknown or unsupported'),
        ("--from gpt2 --task tagger", "Choose from: lm"),
        ("--from gpt2 --dev rows.csv", "--dev is for fine-tuning"),
        ("--from gpt2 --revision main", "has no revisions"),
        ("--from gpt2 --option 4", "write NAME=VALUE"),
        ("--from ./nowhere", "is no folder"),
        ("lm --data rows.csv --lora 4", "--lora is for a pretrained model"),
        ("lm", "needs KIND and --data"),
    ],
)
def test_flags_that_do_not_fit_the_model_are_refused(project, models, arguments, message):
    words = [models / word if word in ("bert", "gpt2") else word for word in arguments.split()]
    assert message in init_error(project, *words)
