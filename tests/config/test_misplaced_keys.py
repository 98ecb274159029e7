"""What has no effect, or the opposite of the intended one, is named together with its place."""

import pytest


def test_train_says_where_an_unread_option_belongs(project):
    project.configure("partition_epoch, dropout, weight_decay, max_seq_len, leftover = 3, 0.1, 0.01, 5, 1")
    outcome = project.run("train", "++num_epochs", 1)
    for words in ("of a dataset", "of a layer", "of the optimizer", '"max_seq_length"', 'nothing reads "leftover"'):
        assert words in outcome.out + outcome.err


@pytest.mark.parametrize(("key", "owner"), [("partition_epoch", "a dataset"), ("dropout", "a layer")])
def test_an_override_that_is_an_option(project, key, owner):
    assert f'"{key}" is an option of {owner}' in project.error("train", f"++{key}", 1)


@pytest.mark.parametrize("command", ["train", "check"])
def test_a_bad_override_is_reported_for_the_command_line(project, command):
    project.configure("optimizer = 'adam'")
    outcome = project.attempt(command, "config.py", "++optimizer", "nonesuch")
    assert outcome.code == 1
    assert 'command line: key "optimizer"' in outcome.out + outcome.err


def test_a_floor_may_lie_above_a_warm_up_but_not_above_all_rates(project):
    project.configure("learning_rate_control, min_learning_rate = 'newbob', 0.1")
    assert "0.1 lies above the learning rate 0.01" in project.error("train")
    project.run("check", "++learning_rates", "[0.01, 0.5]")
