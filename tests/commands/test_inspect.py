"""`tfengine inspect`, against NumPy and the real batches."""

import json
from pathlib import Path

import numpy as np
import pytest

from tfengine.checkpoints.checkpoint_files import write_checkpoint
from tfengine.commands.inspect.statistics import Moments
from tfengine.data import batches, write_hdf
from tfengine.distributed import DistributedContext
from tfengine.distributed.options import options_of
from tfengine.runner.opening import open_config
from tfengine.training.epochs import EpochRunner

LENGTHS = [3, 30, 4, 12, 12, 25, 7, 3]
SEQS = [
    {"data": np.arange(2.0 * length, dtype="float32").reshape(-1, 2), "classes": np.array([1, 1, length % 2 * 3])}
    for length in LENGTHS
]


def report(project, *arguments):
    outcome = project.attempt("inspect", *arguments, "--json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def test_an_hdf_file(project):
    described = {"data": {"dim": 2}, "classes": {"dim": 4, "sparse": True}}
    write_hdf({"class": "SequenceDataset", "data": SEQS, "keys": described}, "a.hdf")
    (found,) = report(project, "a.hdf", "--samples", 2, "--batch-size", 60)["datasets"]
    data, classes = found["keys"]["data"], found["keys"]["classes"]
    assert found["sequences"] == 8 and [sample["keys"]["classes"] for sample in found["samples"]] == ["1 1 3", "1 1 0"]
    assert (data["lengths"]["total"], data["lengths"]["median"]) == (96, 9.5)
    histogram = data["lengths"]["histogram"]
    assert all(count == sum(low <= length <= high for length in LENGTHS) for low, high, count in histogram)
    assert sum(count for *_, count in histogram) == 8
    frames = np.concatenate([seq["data"] for seq in SEQS])
    assert [data["values"]["mean"], data["values"]["deviation"]] == pytest.approx([frames.mean(), frames.std()])
    assert classes["labels"] == {"size": 4, "counts": {"1": 16, "0": 4, "3": 4}, "unused": ["2"]}
    for entry in found["padding"]:
        real = list(batches("a.hdf", epoch=1, seq_ordering=entry["ordering"], batch_size=60))
        assert entry["batches"] == len(real)
        assert entry["shares"]["data"] == pytest.approx(1 - 96 / sum(batch["data"][..., 0].size for batch in real))
    assert len({entry["shares"]["data"] for entry in found["padding"]}) > 2


def test_a_config_shows_whole_corpora_and_labels_that_training_lacks(project):
    Path("train.csv").write_text("text\na b\nb\na a\x1b[31m\n")
    Path("dev.csv").write_text("text\na new\n")
    base = """\
columns = {"data": {"column": "text", "vocab": {"build": "words", "unknown_label": "?"}}}
manifest = {"class": "ManifestDataset", "columns": columns}
train, dev = {**manifest, "path": "train.csv", "partition_epoch": 3}, {**manifest, "path": "dev.csv"}
batch_size, model, log = 4, "out/model", "out/log"
print("noise")
"""
    project.configure(base=base)
    assert [(found["name"], found["sequences"]) for found in report(project, "config.py")["datasets"]] == [
        ("train", 3),
        ("dev", 1),
    ]
    printed = project.run("inspect").out
    assert 'not in train: "?"' in printed and "\x1b" not in printed and not Path("out").exists()
    (found,) = report(project, "config.py", "--dataset", "train", "--limit", 2)["datasets"]
    assert (found["sequences"], found["is_whole"]) == (2, False)
    assert 'Did you mean "train"' in project.error("inspect", "--dataset", "trian")


def assert_is_share(share, real, is_joined=False):
    """`real` are the batches that the rank gets."""
    frames = sum(int(batch["data_seq_lens"].sum()) for batch in real)
    if not is_joined:  # a joined batch names only its first sequence
        assert share["sequences"] == len({tag for batch in real for tag in batch["seq_tag"]})
    assert (share["batches"], share["frames"]["data"]) == (len(real), frames)
    assert share["padding"]["data"] == pytest.approx(1 - frames / sum(batch["data"][..., 0].size for batch in real))


def test_ranks_of_hdf_shards(project):
    Path("shards").mkdir()
    write_hdf(SEQS[:5], "shards/1.hdf")
    write_hdf([{**seq, "seq_tag": f"s{at}"} for at, seq in enumerate(SEQS[5:] * 3)], "shards/2.hdf")
    for path in ("shards", "shards/*.hdf"):
        (found,) = report(project, path, "--nproc", 3, "--batch-size", 60, "--limit", 2)["datasets"]
        assert [share["rank"] for share in found["ranks"]] == [0, 1, 2]
        for share in found["ranks"]:
            assert_is_share(share, list(batches("shards", rank=share["rank"], num_ranks=3, batch_size=60)))
    (found,) = report(project, "shards", "--nproc", 3, "--batch-size", 60, "--pytorch")["datasets"]
    assert len({share["batches"] for share in found["ranks"]}) == 1 and found["ranks_of"] == "pytorch"
    for share in found["ranks"]:
        real = batches("shards", rank=share["rank"], num_ranks=3, batch_size=60, equal_ranks="split")
        assert_is_share(share, list(real))
    assert "copes with unequal" in project.attempt("inspect", "shards", "--nproc", 2).out
    assert "Add --nproc" in project.attempt("inspect", "shards", "--pytorch").err
    last_row = project.attempt("inspect", "shards", "--nproc", 20).out.splitlines()[-1]
    assert last_row.split() == ["19", "0", "0", "0", "0.0%", "0", "0.0%"]


@pytest.mark.parametrize(
    "extra",
    [
        'batching, train["partition_epoch"], max_seq_length, max_seqs = "random", 2, 15, 2',
        'batching, distributed = "random", {"dataset_distribution": "random_seed_offset"}',
        'chunking = "5:3"',
        'network = {"output": {"class": "softmax", "loss": "ce", "from": "data"}}',
        'train = {"class": "DistributeFilesDataset", "files": "data/frames-[td]*.hdf", "distrib_shard_files": True}\n'
        'train["get_sub_epoch_dataset"] = ",".join',
    ],
    ids=["one plan", "own seeds", "chunks", "joined frames", "own files"],
)
def test_ranks_get_what_training_deals_out(project, extra):
    project.configure(extra)
    train, dev = report(project, "config.py", "--nproc", 2)["datasets"]
    assert len(train["ranks"]) == 2 and not dev["ranks"]
    with open_config("config.py", {}) as opened:
        settings = opened.read_settings("train")
        with opened.job(settings, DistributedContext(options_of(settings.ranks))) as job:
            runner = EpochRunner(job, job.stages.enter(1))
            for share in train["ranks"]:
                assert_is_share(share, list(runner._open_provider(1, share["rank"], 2)), is_joined="network" in extra)
            runner.model.close()
    if "chunking" not in extra:  # PyTorch reads all keys, and one of them cannot be chunked with the others
        equal = report(project, "config.py", "--nproc", 2, "--pytorch")["datasets"][0]["ranks"]
        assert equal[0]["batches"] == equal[1]["batches"] > 0
    assert "not inspected" in project.error("inspect", "--nproc", 2, "--dataset", "dev")


def test_warnings_come_once_and_after_the_figures(project):
    write_hdf(SEQS, "a.hdf")
    project.configure(base='train, batch_size = "a.hdf", 20\n')
    outcome = project.run("inspect", "--nproc", 2)
    figures, *warnings = outcome.out.split("warning: ")
    assert "ranks in epoch 1" in figures and not outcome.err
    assert len(warnings) == 2 and warnings[1].startswith("2 sequences exceed batch_size")


def test_a_checkpoint(project):
    weights = np.array([[1, 2, 3], [4, 5, 9]], "float32")
    for epoch in (1, 2):
        write_checkpoint(f"out/model.00{epoch}", {"a/W": weights * epoch, "a/b": np.zeros(3, "float32")}, 7 * epoch)
    found = report(project, "out/model.001.index")
    assert (found["step"], found["parameters"], found["bytes"]) == (7, 9, 36)
    values = {"mean": 4, "deviation": pytest.approx(weights.std()), "least": 1, "greatest": 9, "not_finite": 0}
    assert found["variables"][0] == {
        "name": "a/W",
        "shape": [2, 3],
        "dtype": "float32",
        "size": 6,
        "bytes": 24,
        "values": values,
    }
    assert project.attempt("inspect", "out/model").out.startswith("out/model.002: step 14, 2 variables, 9 parameters")
    assert report(project, "out")["checkpoint"] == "out/model.002"
    assert "--limit does not apply" in project.attempt("inspect", "out/model", "--limit", 1).err
    Path("out/model.001.index").write_text("cut")
    assert "damaged" in project.attempt("inspect", "out/model.001").err


def test_values_that_are_not_finite_are_counted_apart():
    moments = Moments()
    for part in ([1e9 + 1, np.nan], [], [1e9 + 2, 1e9 + 3, -np.inf]):
        moments.add(np.array(part))
    found = moments.statistics()
    assert (found.mean, found.not_finite) == (1e9 + 2, 2) and found.deviation == pytest.approx(np.std([1, 2, 3]))
