"""tfengine average, on checkpoints whose values are known."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.paths import FIXTURES
from tfengine.checkpoints.checkpoint_files import write_checkpoint
from tfengine.checkpoints.learning_rate_file import EpochRecord, write_history
from tfengine.checkpoints.names import Start
from tfengine.checkpoints.selection.start import inference_start
from tfengine.config.keys.settings import CheckpointSettings

DEV_SCORES = {1: 0.11, 2: 0.9, 3: 0.115, 4: 0.1, 5: 0.13}


@pytest.fixture
def run(project):
    for epoch in DEV_SCORES:
        write_checkpoint(f"out/model.00{epoch}", {"w": np.array([epoch, epoch**2], np.float32)}, 10 * epoch)
    write_history("out/rates", {epoch: EpochRecord(1.0, {"dev_score": x}) for epoch, x in DEV_SCORES.items()})
    return project


@pytest.mark.parametrize(
    ("options", "epochs"),
    [
        ("", [1, 3, 4]),
        ("--best 2", [1, 4]),
        ("--last 2", [4, 5]),
        ("--epochs 1 2", [1, 2]),
        ("--checkpoints out/model.001.index out/model.005", [1, 5]),
        ("++learning_rate_file none", [3, 4, 5]),
    ],
)
def test_the_mean_of_the_chosen_checkpoints(run, options, epochs):
    report = json.loads(run.run("average", "--json", *options.split()).out)
    assert report["checkpoints"] == [f"out/model.00{epoch}" for epoch in epochs]
    written = run.checkpoint(report["path"])
    np.testing.assert_allclose(written["w"], [np.mean(epochs), np.mean(np.square(epochs))])
    assert written["global_step"] == 10 * epochs[-1]
    for keys in ({"load_epoch": "average"}, {"load": "out/model.average"}):
        assert inference_start(CheckpointSettings(model="out/model", **keys)) == Start("out/model.average", epochs[-1])


def test_what_does_not_fit_is_named_and_nothing_is_written(run):
    write_checkpoint("out/model.002", {"w": np.zeros(3, np.float32)}, 0)
    write_checkpoint("out/model.003", {"v": np.zeros(2, np.float32)}, 0)
    before = sorted(Path("out").iterdir())
    message = run.error("average", "--last", 5)
    assert 'out/model.002: "w" is [3] against [2]' in message and 'out/model.003: "v" is [2] against missing' in message
    assert "has the epochs 1, 2, 3, 4, 5" in run.error("average", "--best", 6)
    assert "not an average" in run.error("average", "--last", 2, "-o", "out/model.001")
    assert "taken for an epoch's" in run.error("average", "--last", 2, "-o", "out/model.009")
    assert "out/model.001: is named twice" in run.error("average", "--epochs", 1, 4, 1)
    assert "named twice" in run.error("average", "--checkpoints", "out/model.001", "./out/model.001.index")
    assert "Run tfengine average first" in run.error("eval", "++load_epoch", "average")
    assert sorted(Path("out").iterdir()) == before


def test_an_average_keeps_its_labels_and_refuses_others(project):
    Path("words.tsv").write_text("word\tphones\nab\tA B\nba\tB A\n")
    project.configure(
        base="""
columns = {"data": {"column": "word", "vocab": "characters"}, "classes": {"column": "phones", "vocab": "words"}}
train = dev = {"class": "ManifestDataset", "path": "words.tsv", "columns": columns}
network, model, num_epochs = {"output": {"class": "softmax", "loss": "ce", "from": "data"}}, "out/model", 2
"""
    )
    project.run("train")
    assert "load it with ++load kept/mean" in project.run("average", "--last", 2, "-o", "kept/mean").out
    labels = Path("out/model.vocabularies.json")
    labels.write_text(labels.read_text().replace('"A"', '"C"'))
    assert "other labels" in project.error("average", "--checkpoints", "kept/mean", "out/model.002")
    shutil.rmtree("out")
    assert "dev_error 0.0000" in project.run("eval", "++load", "kept/mean").out


def test_an_average_keeps_no_labels_of_the_one_that_it_replaces(run):
    stale = Path("out/model.average.vocabularies.json")
    stale.write_text("{}")
    run.run("average")
    assert not stale.exists()


def test_format_1_of_the_note_opens(run):
    run.run("average")
    shutil.copy(FIXTURES / "average-format-1.sources.json", "out/model.average.sources.json")
    assert inference_start(CheckpointSettings(model="out/model", load_epoch="average")).epoch == 7
