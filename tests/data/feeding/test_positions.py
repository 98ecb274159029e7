"""state_dict and load_state_dict."""

import itertools
import json
import time

import numpy as np
import pytest

from tfengine.data import Dataset, batches
from tfengine.errors import DataError
from tfengine.tensor import TensorDict


class Counting(Dataset):
    def __init__(self, **options):
        super().__init__(**options)
        self.read = set()

    def describe(self):
        return TensorDict({"data": {"dim": 2}, "classes": {"dim": 999, "sparse": True}})

    def get_total_num_seqs(self):
        return 70

    def read_seq(self, index):
        self.read.add(f"seq-{index}")
        frames = np.arange(1 + index * 7 % 23)
        return {"data": np.stack([frames, frames * 0 + index], 1), "classes": frames}


OPTIONS = [
    {},
    {"max_seqs": 3, "seq_ordering": "random", "max_seq_length": 18},
    {"chunking": "6:4", "context_window": 3},
    {"chunking": "6:4", "seq_drop": 0.3},
    {"chunking": "8:4", "chunking_variance": 0.5, "seq_drop": 0.1},
    {"recurrent_net": False, "batch_size": 17},
    {"recurrent_net": False, "batch_size": 30, "max_seqs": 2},
    {"rank": 1, "num_ranks": 3},
    {"shuffle_batches": True},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_resuming_at_any_batch_gives_the_rest_and_reads_nothing_else(options):
    options = {"batch_size": 60, "epoch": 2, **options}
    running = batches(Counting(), **options)
    states, whole = [running.state_dict()], []
    for batch in running:
        whole.append(batch)
        states.append(json.loads(json.dumps(running.state_dict())))
    for taken, state in enumerate(states):
        resumed = batches(dataset := Counting(), **options)
        resumed.load_state_dict(state)
        np.testing.assert_equal(list(resumed), whole[taken:])
        finished = {tag for batch in whole[:taken] for tag in batch["seq_tag"]} - {state["tag"]}
        assert "shuffle_batches" in options or not dataset.read & finished


def test_batches_in_the_queue_do_not_count():
    whole, running = list(batches(Counting(), max_seqs=2)), batches(Counting(), max_seqs=2)
    list(itertools.islice(running, 5))
    while len(running._provider._queue) < 10:
        time.sleep(0.01)
    state = running.state_dict()
    for resumed in (batches(Counting(), max_seqs=2), running):
        resumed.load_state_dict(state)
        np.testing.assert_equal(next(resumed), whole[5])
        resumed.close()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epoch": 2}, "is in epoch 2, but the state is of epoch 1"),
        ({"max_seqs": 3}, "max_seqs was 2 when the state was saved, and is 3 now"),
        ({"seq_ordering": "reverse"}, 'batch 2 began with "seq-2" when the state was saved, and now with "seq-67"'),
    ],
)
def test_a_state_of_another_setup_is_refused(change, message):
    next(running := batches(Counting(), max_seqs=2))
    other = batches(Counting(), **{"max_seqs": 2, **change})
    with pytest.raises(DataError, match=message):
        other.load_state_dict(running.state_dict())
    assert next(other)["seq_idx"][0] == 0
    with pytest.raises(DataError, match="not one that state_dict"):
        other.load_state_dict({"position": 3})


def test_a_stored_state_of_format_1_and_other_batching():
    mark = {"seq_idx": 4, "frames": {"data": 0, "classes": 0}, "draws": 0}
    state = {
        "format": 1,
        "epoch": 1,
        "options": {"max_seqs": "2"},
        "passes": 1,
        "batch": 2,
        "mark": mark,
        "tag": "seq-4",
    }
    resumed = batches(Counting(), max_seqs=3)
    resumed.load_state_dict(state, strict=False)
    assert next(resumed)["seq_tag"] == ["seq-4", "seq-5", "seq-6"]
