"""With fixed rates, what a training saves does not depend on its dev data."""

import re

import numpy as np
import pytest

CONFIG = """
import numpy as np

def rows(seed, shift=0):
    random = np.random.default_rng(seed)
    lengths = random.integers(1, 9, random.integers(5, 12))
    return [{"data": random.normal(shift, 1, (n, 3)), "classes": random.integers(4, size=n)} for n in lengths]

seed, variant = config.int("seed", 0), config.value("variant", "first")
scored = rows([seed, 1])
if variant == "labels":
    scored = [{**row, "classes": 3 - row["classes"]} for row in scored]
if variant == "all":
    scored = rows([seed, 2], shift=50)
train = {"class": "SequenceDataset", "data": rows(seed), "seq_ordering": "random"}
dev = {"class": "SequenceDataset", "data": scored}
extern_data = {"data": {"dim": 3}, "classes": {"dim": 4, "sparse": True}}

with_state = [
    {"class": "batch_norm", "update_sample_only_in_training": False, "use_sample": 0.5},
    {"class": "linear", "n_out": 3, "dropout": 0.3, "batch_norm": {"force_sample": True}},
    {"class": "rec", "unit": "lstm", "n_out": 3, "initial_state": "keep_over_epoch"},
    {"class": "combine", "kind": "add", "from": ["prior"]},
]
network = {
    "labels": {"class": "linear", "n_out": 3, "batch_norm": True, "from": "data:classes"},
    "prior": {"class": "accumulate_mean", "exp_average": 0.3, "from": "labels"},
}
below = "data"
for index in np.random.default_rng(seed).permutation(len(with_state)):
    network[f"layer{index}"] = {**with_state[index], "from": [below, *with_state[index].get("from", [])]}
    below = f"layer{index}"
network["output"] = {"class": "softmax", "loss": "ce", "from": below}
batch_size, num_epochs, learning_rate, optimizer, gradient_noise = 20, 2, 0.05, "adam", 0.01
model = f"{variant}/model"
"""


@pytest.mark.parametrize(("seed", "other"), [(0, "labels"), (1, "all")])
def test_a_checkpoint_does_not_depend_on_dev(project, seed, other):
    project.configure(base=CONFIG)
    logs = [project.run("train", "++seed", seed, "++variant", variant).out for variant in ("first", other)]
    scores = [re.findall(r"dev_score\S* (\S+)", log) for log in logs]
    assert all(scores) and scores[0] != scores[1]
    np.testing.assert_equal(project.checkpoint(f"{other}/model.002"), project.checkpoint("first/model.002"))
