"""Keyword arguments of `train` and `load`, and the checkpoint that `load` takes."""

import json
from pathlib import Path

import numpy as np
import pytest

import tfengine
from tests.api.samples import CLASSES, SOFTMAX, VECTORS, config
from tests.conftest import BASE_CONFIG
from tfengine.errors import UserError


def test_they_do_what_the_command_line_does(project):
    project.configure(base="width = 4\n" + BASE_CONFIG.replace('"n_out": 4', '"n_out": width'))
    arguments = "++width 3 ++num_epochs 1 ++learning_rate 0.02 ++model cli/model ++learning_rate_file None".split()
    expected = json.loads(project.run("train", "--json", *arguments).out)["epochs"]
    assert tfengine.train("config.py", width=np.int64(3), num_epochs=1, learning_rate="0.02") == expected
    with tfengine.load("config.py", width=3, model=Path("out/model")) as model:
        assert model.layer_output("hidden", np.ones((2, 6))).shape == (2, 3)


@pytest.mark.parametrize("is_file", [True, False])
@pytest.mark.parametrize(
    ("call", "overrides", "message"),
    [
        (tfengine.train, {"num_epoch": 1}, 'overrides: .*Did you mean "num_epochs"'),
        (tfengine.train, {"num_epochs": [1, 2]}, 'overrides: key "num_epochs": expected a whole number'),
        (tfengine.train, {"learning_rate": 0.1, "learning_rates": [0.2]}, '"learning_rates" takes its place'),
        (tfengine.train, {"task": "eval"}, "contradicts"),
        (tfengine.load, {"learning_rate": 0.1}, "learning_rate has no effect"),
        (tfengine.load, {"epoch": 1, "load_epoch": 2}, "Remove one of the two"),
    ],
)
def test_one_without_effect_is_refused(project, is_file, call, overrides, message):
    with pytest.raises(UserError, match=message):
        call("config.py" if is_file else config(SOFTMAX), **overrides)


def test_the_best_epoch_is_loaded_after_early_stopping(project):
    keys, data = config(SOFTMAX), {"train": (VECTORS, CLASSES), "dev": (VECTORS, (CLASSES + 1) % 3)}
    epochs = tfengine.train(keys, **data, early_stopping_patience=2, num_epochs=9)
    model = tfengine.load(keys)
    assert len(epochs) == 3 and "model.001" in repr(model) and "model.003" in repr(tfengine.load(keys, load_epoch=None))
    assert model.evaluate(data["dev"])["score"] == pytest.approx(epochs[0]["dev_score"], rel=1e-5)
    tfengine.train(keys, **data, num_epochs=4)
    assert "model.004" in repr(tfengine.load(keys))
