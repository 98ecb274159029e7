"""Every kind of weight source behaves alike, and a new file format works wherever weights are read."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tfengine.checkpoints.checkpoint_files import write_checkpoint
from tfengine.checkpoints.weights import formats
from tfengine.checkpoints.weights.in_memory import WeightsInMemory
from tfengine.checkpoints.weights.loading import read_variables
from tfengine.checkpoints.weights.source import WeightFiles
from tfengine.errors import CheckpointError

RANDOM = np.random.default_rng(0)
SHAPES = {"hidden/W": (3, 6, 4), "output/W": (4, 5), "output/b": (5,)}
ARRAYS = {name: RANDOM.normal(size=shape).astype("f") for name, shape in SHAPES.items()}


class JsonWeights(WeightFiles):
    """A file format that tfengine does not know: a dict of nested lists."""

    @classmethod
    def at(cls, path):
        return cls(path) if path.endswith(".weights") else None

    @property
    def main_file(self):
        return self.location

    @property
    def shapes(self):
        return {name: np.shape(values) for name, values in self._content().items()}

    def read(self, name):
        return np.array(self._content()[name], "f")

    def _content(self):
        with open(self.location) as file:
            return json.load(file)


def write_json(path, arrays):
    with open(path, "w") as file:
        json.dump({name: array.tolist() for name, array in arrays.items()}, file)


@pytest.fixture
def with_json(project, monkeypatch):
    monkeypatch.setattr(formats, "FILE_FORMATS", [JsonWeights, *formats.FILE_FORMATS])
    write_json("a.weights", ARRAYS)
    return project


@pytest.fixture(params=["bundle", "memory", "json"])
def source(request, with_json):
    if request.param == "memory":
        return WeightsInMemory("memory", ARRAYS)
    write_checkpoint("a", ARRAYS, 0)
    return formats.open_weights({"bundle": "a.index", "json": "a.weights"}[request.param])


def assert_same(found, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-6, err_msg=name)


def test_a_source_gives_its_shapes_and_values(source):
    assert source.shapes == SHAPES
    assert_same(read_variables(source, SHAPES), ARRAYS)
    assert read_variables(source, {"other": (1,)}, optional=["other"]) == {}


def test_a_mismatch_is_found_before_any_value_is_read(source, monkeypatch):
    monkeypatch.setattr(source, "read", pytest.fail)
    with pytest.raises(CheckpointError, match=r'"output/b" has shape \[5\] there, but \[6\]'):
        read_variables(source, SHAPES | {"output/b": (6,)})


def test_the_reader_for_a_config_has_tensorflows_methods(source):
    reader = source.reader_for_config()
    assert reader.has_tensor("output/b") and not reader.has_tensor("other")
    assert reader.get_variable_to_shape_map()["output/W"] == [4, 5]
    np.testing.assert_array_equal(reader.get_tensor("output/b"), ARRAYS["output/b"])


def test_the_shapes_of_a_bundle_need_no_tensorflow(project):
    write_checkpoint("a", ARRAYS, 7)
    program = (
        "import sys; from tfengine.checkpoints.weights.formats import open_weights; "
        "print(open_weights('a').shapes, 'tensorflow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == f"{SHAPES} False"
    assert formats.open_weights("a").global_step() == 7


@pytest.mark.parametrize(
    "key",
    [
        'load = "a.weights"',
        'import_model_train_epoch1 = "a.weights"',
        'preload_from_files = {"all": {"filename": "a.weights", "init_for_train": True}}',
    ],
)
def test_a_training_starts_from_a_new_format(with_json, key):
    with_json.configure(f"learning_rate, num_epochs = 0.0, 1\n{key}")
    assert "a.weights fits the network" in with_json.run("check").out
    with_json.run("train")
    assert_same(with_json.checkpoint("out/model.001"), ARRAYS)


def test_a_new_format_is_averaged_inspected_and_forwarded(with_json):
    write_checkpoint("b", {name: 3 * array for name, array in ARRAYS.items()}, 0)
    with_json.run("average", "--checkpoints", "a.weights", "b")
    assert_same(with_json.checkpoint("out/model.average"), {name: 2 * array for name, array in ARRAYS.items()})
    report = json.loads(with_json.attempt("inspect", "a.weights", "--json").out)
    assert {variable["name"]: tuple(variable["shape"]) for variable in report["variables"]} == SHAPES
    assert "loaded a.weights" in with_json.run("forward", "++load", "a.weights", "++forward_data", "dev").out


def test_a_missing_file_of_a_new_format_is_named(with_json):
    assert "(no file b.weights)" in with_json.error("train", "++load", "b.weights")
