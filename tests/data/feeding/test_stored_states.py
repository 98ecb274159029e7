"""Stored provider states, each with the tags that it gave before and after."""

import json

import pytest

from tests.data.datasets.compositions import combined, distributed, hdf
from tests.paths import FIXTURES
from tfengine.data import batches, init_dataset

pytestmark = pytest.mark.usefixtures("files")
STORED = json.loads((FIXTURES / "provider-states-format-1.json").read_text())
SHUFFLED = {"seq_ordering": "random", "partition_epoch": 2}


def resumed(dataset, state, **options):
    running = batches(dataset, epoch=state["epoch"], max_seqs=2, **options)
    running.load_state_dict(json.loads(json.dumps(state)))
    return running


def tags_of(running):
    return [tag for batch in running for tag in batch["seq_tag"]]


def test_ranks_finish_the_pass_with_the_files_that_they_had():
    spec, tags = distributed(**SHUFFLED, distrib_shard_files=True), []
    for rank in range(2):
        stored, ranks = STORED[f"files of rank {rank}"], {"rank": rank, "num_ranks": 2}
        first = resumed(spec, stored["state"], **ranks)
        taken, state = next(first)["seq_tag"], first.state_dict()
        first.close()
        rest = tags_of(resumed(dataset := init_dataset(spec), state, **ranks))
        assert taken + rest == stored["rest"]
        tags += stored["taken"] + stored["rest"] + tags_of(batches(dataset, epoch=4, **ranks))
        assert tags_of(batches(dataset, epoch=5, **ranks)) == tags_of(batches(spec, epoch=5, **ranks))
    assert sorted(tags) == sorted(dataset.get_all_tags())


def test_equal_ranks_leave_out_the_batches_that_they_would_have():
    stored, spec = STORED["equal ranks"], hdf("b", "f", "a", seq_ordering="sorted")
    assert tags_of(resumed(spec, stored["state"], rank=1, num_ranks=3, equal_ranks=True)) == stored["rest"]


def test_an_epoch_whose_order_was_corrected_starts_over(caplog):
    spec = combined(**SHUFFLED)
    assert tags_of(resumed(spec, STORED["combined"]["state"])) == tags_of(batches(spec, epoch=2))
    assert "starts over" in caplog.text


def test_a_stored_state_of_format_2_resumes():
    stored = json.loads((FIXTURES / "provider-state-format-2.json").read_text())
    assert stored["state"]["format"] == 2
    assert tags_of(resumed(combined(**SHUFFLED), stored["state"])) == stored["rest"]
