"""Which rate an epoch gets, and which score the control follows."""

import json

import pytest

from tfengine.checkpoints.learning_rate_file import EpochRecord, read_history, write_history
from tfengine.checkpoints.selection.best import newbob_score_key
from tfengine.config.keys.settings import RateSettings
from tfengine.monitoring.metrics_file import read_metrics

PRETRAIN = 'pretrain = {"construction_algo": "no_network_modifications", "repetitions": 2}'
NEWBOB = 'learning_rate_control, newbob_error_threshold = "newbob_abs", -99'


def rates(project, *overrides):
    """Return the recorded learning rates, after checking that the steps have used them."""
    recorded = [
        epoch["learning_rate"] for epoch in json.loads(project.run("train", "--json", *overrides).out)["epochs"]
    ]
    records = [r for r in read_metrics("out/model.metrics.jsonl") if (r.span, r.dataset) == ("epoch", "train")]
    assert [record.figures["learning_rate"] for record in records] == pytest.approx(recorded)
    return recorded


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ("learning_rates = [0.001, 0.002, 0.003]", [0.001, 0.002, 0.003, 0.003]),
        ("learning_rates, pretrain_learning_rate = [0.001, 0.002], 0.03", [0.03, 0.03, 0.01, 0.01]),
    ],
)
def test_pretraining_records_the_rates_that_it_uses(project, extra, expected):
    project.configure(f"{PRETRAIN}\nnum_epochs = 4\n{extra}")
    assert rates(project) == expected


@pytest.mark.parametrize(
    ("extra", "expected"), [("", [0.01] * 3 + [0.04] * 2), (NEWBOB, [0.01, 0.01, 0.005, 0.04, 0.02])]
)
def test_an_edited_rate_applies_and_the_control_starts_from_it(project, extra, expected):
    project.configure(f"{extra}\nnum_epochs = 3")
    project.run("train")
    project.run("train", "++learning_rate", 0.04, "++num_epochs", 4)
    project.configure(f"{extra}\nlearning_rate, num_epochs = 0.04, 5")
    assert rates(project) == expected


def test_an_edit_that_another_source_would_hide_is_refused(project):
    project.configure("learning_rates, num_epochs = [0.02], 1")
    project.run("train")
    project.configure("learning_rates, learning_rate = [0.02], 0.5")
    assert 'comes from "learning_rates"' in project.error("train")
    write_history("out/rates", read_history("out/rates") | {2: EpochRecord(0.07)})
    for listed in ([0.03], [0.02, 0.03]):
        project.configure(f"learning_rates = {listed}")
        assert "epoch 2 to 0.07, but the config asks for 0.03" in project.error("train")
    project.configure("learning_rates = [0.02]")
    assert rates(project) == [0.02, 0.07]


@pytest.mark.parametrize(
    ("scores", "asked", "expected"),
    [
        ("train_score_a train_score_b eval_error_a eval_score_a", (), "train_score_a"),
        ("train_score eval_score devtrain_score", (), "train_score"),
        ("train_score dev_clean_score eval_score", (), "dev_clean_score"),
        ("dev_score_ctc dev_score_output/prob", (), "dev_score_output/prob"),
        ("dev_error_ctc dev_error_output/prob", "dev_error_output", "dev_error_output/prob"),
        ("dev_score dev_error", "dev_error_output", "dev_error"),
        ("dev_score_output dev_score_output:exp", "dev_score_output:exp", "dev_score_output:exp"),
        ("dev_score_output/output dev_score_output/output:exp", "dev_score_output:exp", "dev_score_output/output:exp"),
    ],
)
def test_the_score_that_newbob_follows(scores, asked, expected):
    assert newbob_score_key(scores.split(), RateSettings(learning_rate_control_error_measure=asked)) == expected


@pytest.mark.parametrize("key", ["learning_rate_control_error_measure", "best_epoch_measure"])
@pytest.mark.parametrize(
    ("name", "words"),
    [("dev_eror", 'Did you mean "dev_error"'), ("dev_score_outptu", "there is no score"), ("eval_score", "test set")],
)
def test_a_misspelt_measure_or_one_of_the_test_set_is_refused_before_training(project, key, name, words):
    project.configure(f'{NEWBOB}\neval, {key} = dev, "{name}"')
    assert words in project.error("train") and words in project.error("check")
    assert not list(project.folder.glob("out/*.index"))


def test_a_list_of_measures_gives_alternatives(project):
    project.configure(f"{NEWBOB}\nlearning_rate_control_error_measure = [config.value('first'), 'dev_score']")
    assert 'Did you mean "dev_error"' in project.error("train", "++first", "dev_eror")
    project.run("train", "++first", "dev_score_of_a_later_loss")


def test_max_seq_length_leaves_dev_whole(project):
    project.configure("eval, max_seq_length, num_epochs = dev, 12, 1")
    (epoch,) = json.loads(project.run("train", "--json").out)["epochs"]
    assert epoch["dev_score"] == epoch["eval_score"]


def test_a_run_does_not_fall_to_the_default_rate(project):
    project.configure("learning_rate, learning_rates, num_epochs = None, [0.02], 1")
    project.run("train")
    assert "default of 1" in project.error("train", "++learning_rates", "None", "++num_epochs", 2)
    project.configure("learning_rate = None")
    assert "default of 1" in project.error("check")
    assert rates(project, "++learning_rate", 1) == [0.02, 1]


def test_a_run_that_began_with_the_default_rate_resumes(project):
    project.configure("learning_rate = None")
    project.run("train", "++num_epochs", 1)
    assert rates(project) == [1, 1]


def test_a_missing_measure_is_refused_once_get_network_gives_the_last_network(project):
    project.configure("""
        del network
        def get_network(epoch, **kwargs):
            hidden = {"class": "linear", "activation": "tanh", "n_out": min(epoch, 2), "from": "data"}
            return {"hidden": hidden, "output": {"class": "copy", "loss": "as_is", "from": "hidden"}}
        num_epochs, learning_rate_control, learning_rate_control_error_measure = 4, "newbob_rel", "dev_error_output"
    """)
    outcome = project.attempt("train", "config.py")
    assert outcome.code == 1 and outcome.err.count('there is no score "dev_error_output"') == 2
    assert "warning: epoch 1" in outcome.err and "epoch 3" not in outcome.out
