"""The measures of `eval` and of a training, against counts on what `predict` and `search` give."""

import json
import math
import subprocess
import sys
from pathlib import Path

import jiwer
import pytest
import sacrebleu

import tfengine
from tfengine.checkpoints.learning_rate_file import EpochRecord, read_history, write_history
from tfengine.checkpoints.selection.best import best_first, newbob_score_key, selection_scores
from tfengine.config.keys.settings import CheckpointSettings, RateSettings
from tfengine.training.learning_rates import rate_for_epoch

COLOURS, THINGS = ["red", "green", "blue"], ["cup", "door", "boat", "hat"]
ROWS = [
    (f"{'the ' * count}{colour} {thing}", f"{'O ' * count}B-X I-X", colour)
    for count in range(1, 5)
    for colour in COLOURS
    for thing in THINGS
]
UNSEEN = ("the pink cup", "O B-NEW I-NEW", "pink")
TEST = [*ROWS[::5], UNSEEN]
TAGGER = """\
columns = {"data": {"column": "words", "vocab": {"build": "words", "unknown_label": "<unk>"}}}
columns["classes"] = {"column": "tags", "vocab": "words"}
train = dev = {"class": "ManifestDataset", "path": "train.csv", "columns": columns}
network = {"output": {"class": "softmax", "loss": "ce", "from": "data"}}
model, batch_size, learning_rate, num_epochs, optimizer = "out/model", 30, 0.02, 4, "adam"
"""


@pytest.fixture(autouse=True)
def files(project):
    for name, rows in (("train.csv", ROWS), ("test.csv", TEST)):
        Path(name).write_text("words,tags,label\n" + "".join(",".join(row) + "\n" for row in rows))


def train_from_init(project, kind, *options):
    """Return the measures on the test file, and the predictions of its rows."""
    outcome = project.attempt("init", kind, "--data", "train.csv", "--input", "words", "--overwrite", *options)
    assert outcome.code == 0, outcome.err
    project.run("train", "++num_epochs", 2)
    found = json.loads(project.run("eval", "++test", "test.csv", "--json").out)
    assert any(name.startswith("dev_score") for name in found) and found["measure_data"] == "test.csv"
    with tfengine.load("config.py") as model:
        return found, model.predict([row[0] for row in TEST], details=True)


def assert_score_agrees(project, found, names):
    project.run("search", "++test", "test.csv", "++search_output_file", "best.txt", "++search_do_eval", False)
    outcome = project.attempt("score", "best.txt", "config.py", "++test", "test.csv", "--json")
    assert outcome.code == 0, outcome.err
    assert {name: json.loads(outcome.out)[name] for name in names} == {name: found[name] for name in names}


def test_a_classifier_counts_an_unseen_class_as_an_error(project):
    found, predicted = train_from_init(project, "classifier", "--target", "label")
    correct = sum(1 for row, details in zip(TEST, predicted, strict=True) if row[2] == details["result"])
    assert found["accuracy"] == correct / len(TEST)
    assert found["confusion"]["pink"] == {predicted[-1]["result"]: 1}
    assert_score_agrees(project, found, ["accuracy", "f1", "per_class", "confusion", "bleu"])
    Path("bare.csv").write_text("words\nthe red cup\n")
    assert "Give data with references" in project.error("eval", "++test", "bare.csv")
    Path("gap.csv").write_text("words,label\nthe red cup,red\nthe cup,\n")
    assert '"row-1"' in project.error("eval", "++test", "gap.csv")
    Path("case.csv").write_text("words,label\nthe red cup,Red\nthe blue cup,blue\n")
    warning = project.run("eval", "++test", "case.csv").err
    assert "1 of 2 references count as errors" in warning and 'Did you mean "red"?' in warning
    Path("ids.csv").write_text("words,label\nthe red cup,0\nthe blue cup,1\n")
    assert "the model has none of its labels, such as '0'" in project.error("eval", "++test", "ids.csv")


def test_a_tagger_gives_the_same_figures_on_two_ranks(project):
    found, predicted = train_from_init(project, "tagger", "--target", "tags")
    pairs = [
        pair
        for row, details in zip(TEST, predicted, strict=True)
        for pair in zip(row[1].split(), details["result"].split(), strict=True)
    ]
    assert found["accuracy"] == sum(1 for one, other in pairs if one == other) / len(pairs)
    assert (found["average"], found["per_class"]["NEW"]["support"], found["bleu"]) == ("spans", 1, None)
    names = ["accuracy", "f1", "confusion", "bleu"]
    assert_score_agrees(project, found, names)
    command = "-m tfengine eval config.py ++test test.csv ++max_seqs 2 --json --nproc 2".split()
    shared = json.loads(subprocess.run([sys.executable, *command], check=True, capture_output=True).stdout)
    assert {name: shared[name] for name in names} == {name: found[name] for name in names}


@pytest.mark.parametrize("kind", ["attention", pytest.param("ctc", marks=pytest.mark.thorough)])
def test_text_gets_error_rates_and_bleu(project, kind):
    found, predicted = train_from_init(project, kind, "--target", "tags")
    references, hypotheses = [row[1] for row in TEST], [details["result"] for details in predicted]
    assert found["wer"] == pytest.approx(jiwer.wer(references, hypotheses))
    assert found["cer"] == pytest.approx(jiwer.cer(references, hypotheses))
    assert found["bleu"] == pytest.approx(sacrebleu.corpus_bleu(hypotheses, [references]).score)
    assert found["chrf"] == pytest.approx(sacrebleu.corpus_chrf(hypotheses, [references]).score)
    assert found["accuracy"] is None
    assert_score_agrees(project, found, ["wer", "bleu", "accuracy"])


def test_a_language_model_gets_its_perplexity(project):
    found, predicted = train_from_init(project, "lm")
    total, labels = (sum(details[name] for details in predicted) for name in ("result", "labels"))
    assert found["perplexity"] == pytest.approx(math.exp(-total / labels), rel=1e-4)
    assert (found["labels"], found["unknown_labels"]) == (sum(len(row[0].split()) + 1 for row in TEST), 1)


def test_hdf_labels_are_measured_only_on_request(project):
    project.run("train", "++num_epochs", 1)
    assert set(read_history("out/rates")[1].scores) == {"train_score", "train_error", "dev_score", "dev_error"}
    assert "accuracy" not in json.loads(project.run("eval", "--json").out)
    found = json.loads(project.run("eval", "--json", "++measure_data", "dev").out)
    assert found["accuracy"] == pytest.approx(1 - found["dev_error"])


def test_a_measure_chooses_the_best_epoch_and_leaves_the_training_as_it_is(project):
    project.configure(base=TAGGER)
    project.run("train", "++model", "plain/model")
    project.configure('best_epoch_measure = "dev_accuracy"', base=TAGGER)
    project.run("train")
    history, plain = read_history("out/model.learning_rates"), read_history("plain/model.learning_rates")
    for epoch, record in history.items():
        assert plain[epoch].scores.items() < record.scores.items()
        assert record.scores["dev_accuracy"] == pytest.approx(1 - record.scores["dev_error"])
    for epoch, accuracy in enumerate([0.5, 0.9, 0.89, 0.8], 1):
        history[epoch].scores["dev_accuracy"] = accuracy
    write_history("out/model.learning_rates", history)
    assert json.loads(project.run("eval", "--json", "++load_epoch", "best").out)["epoch"] == 2
    assert "best 0.9 at epoch 2" in project.attempt("plot", "out/model.learning_rates").out
    averaged = project.run("average", "--json").out
    assert [epoch for epoch in range(1, 5) if f"model.00{epoch}" in averaged] == [2, 3]
    stopped = project.run("train", "++num_epochs", 9, "++early_stopping_patience", 2).out
    assert "The best is epoch 2 with 0.9000" in stopped
    assert "epochs up to 3 have no measures" in str(project.run("train", "++model", "plain/model"))


@pytest.mark.parametrize("command", ["train", "check"])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("eval_accuracy", "test set"),
        ("dev_bleu", 'Use "dev_accuracy", "dev_f1"'),
        ("dev_acuracy", '"dev_accuracy"'),
        ("train_accuracy", 'no score "train_accuracy"'),
    ],
)
def test_a_measure_that_cannot_choose_is_refused_before_training(project, command, name, message):
    project.configure(f"eval, best_epoch_measure = dev, {name!r}", base=TAGGER)
    outcome = project.attempt(command, "config.py")
    assert outcome.code == 1 and message in outcome.out + outcome.err
    assert not list(Path().glob("out/*.index"))


@pytest.mark.parametrize(
    ("name", "best", "rate"), [("dev_f1", 2, 1), ("dev_bleu", 2, 1), ("dev_wer", 1, 0.5), ("dev_score_f1", 1, 0.5)]
)
def test_a_rising_score_is_a_gain_or_a_loss(name, best, rate):
    history = {1: EpochRecord(1.0, {name: 0.2}), 2: EpochRecord(1.0, {name: 0.6})}
    assert best_first(selection_scores(history, CheckpointSettings(best_epoch_measure=name)))[0] == best
    newbob = RateSettings(learning_rate_control="newbob", learning_rate_control_error_measure=name)
    assert rate_for_epoch(3, history, newbob) == rate


def test_no_measure_is_followed_by_default():
    assert newbob_score_key(["dev_clean_accuracy", "dev_clean_score"], RateSettings()) == "dev_clean_score"


@pytest.mark.thorough
def test_two_ranks_store_the_bleu_that_one_rank_finds(project):
    assert (
        project.attempt(
            "init", "transformer", "--data", "train.csv", "--input", "words", "--target", "tags", "--overwrite"
        ).code
        == 0
    )
    command = "-m tfengine train config.py ++num_epochs 2 ++best_epoch_measure dev_bleu --json --nproc 2".split()
    trained = json.loads(subprocess.run([sys.executable, *command], check=True, capture_output=True).stdout)
    stored, found = trained["epochs"][-1], json.loads(project.run("eval", "--json", "++load_epoch", 2).out)
    assert [stored[f"dev_{name}"] for name in ("bleu", "chrf", "wer")] == [found["bleu"], found["chrf"], found["wer"]]
    assert found["chrf"] > 0
