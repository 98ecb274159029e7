"""Orders, labels and features against those that RETURNN 1.20261022 gave with librosa."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.data.corpora.samples import SPECS, read_epoch, summary
from tfengine.data import init_dataset

RECORDED = json.loads((Path(__file__).parent / "recorded.json").read_text())


@pytest.mark.parametrize("name", SPECS)
def test_equals_returnn(corpora, name):
    found, expected = summary(init_dataset(SPECS[name])), RECORDED[name]
    assert found["orders"] == expected["orders"]
    assert found["seqs"].keys() == expected["seqs"].keys()
    for key, values in expected["seqs"].items():
        np.testing.assert_allclose(found["seqs"][key], values, rtol=1e-4, atol=2e-4, err_msg=key)


@pytest.mark.parametrize("name", SPECS)
def test_planned_lengths_are_the_true_ones(corpora, name):
    dataset = init_dataset(SPECS[name])
    seqs = read_epoch(dataset)
    for index, seq in zip(dataset.get_current_seq_order().tolist(), seqs.values(), strict=True):
        for key, values in dataset.read_seq(index).items():
            np.testing.assert_array_equal(seq[key], values)
