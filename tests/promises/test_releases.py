"""What each release's manual shows still exists, and what the release stored still opens.

tests/manual runs the examples of the releases' manuals, and tests/fixtures has each older version of each format.
"""

import json
import shutil
from pathlib import Path

import pytest
from release_interface import interface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/interface.txt"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


@each_release
def test_every_name_argument_flag_and_key_still_exists(release):
    promised = set((release / "interface.txt").read_text().splitlines())
    assert "flag train --nproc" in promised
    assert sorted(promised - interface()) == []


@each_release
def test_a_stored_average_predicts_what_it_did(release, project):
    shutil.copytree(release / "run", project.folder, dirs_exist_ok=True)
    printed = project.run("predict", "--json", "++load_epoch", "average", "abc", "bb").out
    for line, stored in zip(printed.splitlines(), Path("predictions.jsonl").read_text().splitlines(), strict=True):
        for key, expected in json.loads(stored).items():
            assert json.loads(line)[key] == pytest.approx(expected, abs=1e-5)


@each_release
def test_a_stored_run_resumes_as_it_did_and_keeps_its_metrics(release, project):
    shutil.copytree(release / "run", project.folder, dirs_exist_ok=True)
    metrics = Path("out/model.metrics.jsonl")
    stored_records = [json.loads(line) for line in metrics.read_text().splitlines()]
    epochs = json.loads(project.run("train", "++num_epochs", 3, "--json").out)["epochs"]
    for epoch, expected in zip(epochs, json.loads(Path("resumed.json").read_text())["epochs"], strict=True):
        assert {key: epoch[key] for key in expected} == pytest.approx(expected, abs=1e-5)
    records = [json.loads(line) for line in metrics.read_text().splitlines()]
    assert records[: len(stored_records)] == stored_records and records[-1]["epoch"] == 3
