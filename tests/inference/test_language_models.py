"""The keys and commands for language models, on small trained models."""

import json
from pathlib import Path
from unittest.mock import Mock

import kenlm

import tfengine
from tfengine.commands.tune_lm.grid_search import descend
from tfengine.errors import UserError
from tfengine.inference.measuring import Measurer

# These weights outweigh all that the barely trained model hears.
FORCED = ("++boosted_words", '["bä"]', "++boost_weight", 30)


def report(project, *arguments):
    return json.loads(project.run(*arguments, "--json").out)


def test_search_eval_and_predict_give_the_same_boosted_texts(project, use):
    use("speech", "search_data = measure_data = 'dev'")
    project.run("search", "++search_output_file", "found.txt", *FORCED)
    found = Path("found.txt").read_text("utf-8").splitlines()
    assert all("bä" in text.split() for text in found)
    assert project.run("predict", "3.wav", *FORCED).out.splitlines() == [f"3.wav\t{found[3]}"]
    scored = json.loads(project.attempt("score", "found.txt", "config.py", "--json").out)
    assert report(project, "eval", *FORCED)["wer"] == scored["wer"] != report(project, "eval")["wer"]
    assert tfengine.load("config.py", boosted_words=["bä"], boost_weight=30).evaluate()["wer"] == scored["wer"]


def test_a_training_resumes_with_the_keys_and_measures_with_them(project, use):
    use("speech", "boosted_words, boost_weight = ['bä'], 30\nbest_epoch_measure, measure_data = 'dev_wer', 'dev'")
    printed = project.run("train", "++num_epochs", 3).out
    assert "has changed" not in printed
    assert f"dev_wer {report(project, 'eval', '++load_epoch', 3)['wer']:.4f}" in printed
    assert "an export has the model alone" in project.error("export")


def test_a_search_starts_over_if_the_file_of_words_has_changed(project, use, monkeypatch):
    use("speech", "search_data, max_seqs, search_output_file, boosted_words = 'dev', 1, 'found.txt', 'words.txt'")
    Path("words.txt").write_text("ab")
    with monkeypatch.context() as patch:
        patch.setattr("tfengine.inference.search.write_hypotheses", Mock(side_effect=UserError("the disk is full")))
        project.error("search")
    Path("words.txt").write_text("ba")
    outcome = project.run("search")
    assert "starts over:\n  boosted_words" in outcome.out + outcome.err


def test_ngram_writes_a_model_in_the_vocabulary_s_spelling(project, use):
    use("speech")
    assert report(project, "ngram")["ngrams"][0] == len(["ab", "a", "b", "bä", "<s>", "</s>", "<unk>"])
    assert "lm.arpa: exists" in project.error("ngram")
    Path("texts.txt").write_text("Ba, BÁB!\n\nab 12\n", "utf-8")
    written = report(project, "ngram", "texts.txt", "-o", "other.arpa", "--order", 2)
    assert (written["sentences"], written["words"], written["unspellable_examples"]) == (2, 4, ["12"])
    model = kenlm.Model("other.arpa")
    assert model.order == 2 and "ba" in model and "bab" in model and "12" not in model
    assert "more than 3 words" in project.error("ngram", "texts.txt", "-o", "new", "++limits", "{'ngram_words': 3}")
    assert "cannot spell most words" in project.error("ngram", "speech.py", "-o", "new")
    assert "is an input" in project.error("ngram", "-o", "train.csv", "--overwrite")


def test_tuning_runs_a_ctc_network_once_and_its_lines_give_its_error(project, use, monkeypatch):
    use("speech", "measure_data = 'dev'")
    project.run("ngram", "-o", "lm.arpa.gz")
    runs, predict = [], Measurer.predict
    monkeypatch.setattr(Measurer, "predict", lambda *arguments: runs.append(1) or predict(*arguments))
    first, *lines = project.run("tune-lm", "++search_lm", "lm.arpa.gz", "--data", "train.csv").out.splitlines()
    assert len(runs) == 1 and [line.split()[0] for line in lines[1:]] == ["search_lm", "search_lm_weight", "word_bonus"]
    without = report(project, "eval")["wer"]
    use("speech", "\n".join(["measure_data = 'dev'", *lines[1:]]))
    best = report(project, "eval")["wer"]
    assert best < without and first == f"word error on 4 sentences: {without:.2%} without search_lm, {best:.2%} with"
    assert "nothing to tune" in project.error("tune-lm", "++search_lm", "None")
    assert 'no dataset "test"' in project.error("tune-lm", "--data", "test")


def test_the_descent_crosses_a_bump_and_asks_for_each_point_once():
    asked = []

    def cost(weights):
        asked.append(x_y := (weights["x"], weights["y"]))
        return (abs(x_y[0] - 6) + abs(x_y[1] - 1) + 5 * (x_y[0] == 3),)

    assert descend({"x": range(20), "y": range(20)}, {"x": 2, "y": 4.5}, cost) == {"x": 6, "y": 1}
    assert len(set(asked)) == len(asked) < 30
