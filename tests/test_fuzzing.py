"""Seeded mutations of good input. Each gives a result or an error of ours. FUZZ_ROUNDS makes the run longer."""

import copy
import os
import pickle
import random
import shutil
import traceback
from pathlib import Path

import h5py
import numpy as np
import pytest
from layer_examples import EXTERN_DATA, LAYERS, LOSSES, example_of, network_with

from tfengine.checkpoints.learning_rate_file import read_history, write_history
from tfengine.checkpoints.weights.bundle_index import stored_shapes
from tfengine.config.keys.settings import NetworkSettings
from tfengine.config.overrides import parse_value, split_overrides
from tfengine.data import batches
from tfengine.data.corpora.vocabularies.files import read_vocabulary
from tfengine.errors import UserError
from tfengine.layers import registry
from tfengine.network.plan.planning import plan_network
from tfengine.tensor import Tensor, TensorDict
from tfengine.tensor.axes import resolve_axis

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "300"))
DATA = Path(__file__).parent / "conformance" / "data"
PIECES = [
    *"\"'\\\n\r\t ,;:|#{}[]()*+-.09e\0",
    "\ufeff",
    "²",
    "٣",
    "é",
    "nan",
    "1e999",
    "9" * 5000,
    "None",
    "[" * 300,
    "\\ud800",
]
VALUES = [
    None,
    True,
    0,
    -1,
    1,
    2,
    10**12,
    0.5,
    float("nan"),
    "",
    "x",
    "T",
    "F",
    "B",
    "data",
    "output",
    "prev:output",
    "base:",
]
VALUES += [
    [],
    [0],
    [1, 2],
    [-1],
    ["data"],
    ["T", "T"],
    [[]],
    [None],
    (),
    {},
    {"x": 1},
    {1: 2},
    {"class": "copy"},
    b"x",
    len,
]


def mutated(content, draws):
    content = bytearray(content.encode() if isinstance(content, str) else content)
    for _ in range(draws.randint(1, 4)):
        start = draws.randint(0, len(content))
        end = start + draws.choice([0, 0, 1, 1, 3, 20, 1000])
        other = draws.randint(0, len(content))
        content[start:end] = draws.choice(
            [b"", draws.choice(PIECES).encode(), draws.randbytes(1), content[other:][:12]]
        )
    return bytes(content)


def text(samples, draws):
    return mutated(draws.choice(samples), draws).decode(errors="surrogateescape")


def axes(draws):
    samples = ["T", "F", "spatial:0", "static:-1", "dim:4", "stag:time", "except_batch", "dyn:0", "T|F", "s:1"]
    spec = text(samples, draws) if draws.random() < 0.8 else draws.choice(VALUES)
    resolve_axis(Tensor("x", shape=(None, 4, 3), dim=3), spec)


def overrides(draws):
    samples = ["++a=[0.1] * 3 + [1e-3]", "++b={'class': 'adam', 'x': (1, -2)}", "++c=2**3 / 4", "++d=out/model"]
    for key, value in split_overrides([text(samples, draws)])[1].items():
        parse_value(key, value)


def rate_files(draws):
    sample = (
        "{\n1: EpochData(learningRate=0.5, error={\n':meta:a': 3,\n'dev': np.float32(-inf), 'b': float('nan')}),\n}"
    )
    Path("rates").write_bytes(mutated(sample, draws))
    write_history("again", history := read_history("rates"))
    assert repr(read_history("again").keys()) == repr(dict(sorted(history.items())).keys())


def vocabularies(draws):
    samples = {
        "a.txt": "a\nb\n{\n",
        "b.txt": "a 0\nb 1\n",
        "c.txt": "# c\n{\"a\": 0, 'b': 1}",
        "d.pkl": pickle.dumps({"a": 0}),
    }
    name = draws.choice(list(samples))
    Path(name).write_bytes(mutated(samples[name], draws))
    assert read_vocabulary(name, numbered=name == "b.txt")


def manifests(draws):
    samples = {
        "a.csv": 'id,text,x\n1,"a, b",0.5 1\n2,c,2 3\n',
        "b.tsv": "id\ttext\tx\n1\ta b\t1\n2\tc\t2\n",
        "c.jsonl": '{"id": 1, "text": "a b", "x": [[1, 2]]}\n{"id": 2, "text": "c", "x": [[3, 4.5]]}\n',
    }
    name = draws.choice(list(samples))
    Path(name).write_bytes(mutated(samples[name], draws))
    columns = {"data": {"column": "x"}, "classes": {"column": "text", "vocab": "words"}}
    list(batches({"class": "ManifestDataset", "path": name, "columns": columns}))


def hdf_layouts(draws):
    shutil.copyfile(DATA / "frames-dev.hdf", name := f"{draws.random()}.hdf")
    with h5py.File(name, "r+") as file:
        paths = []
        file.visit(paths.append)
        path = draws.choice(paths)
        old = file[path][...] if isinstance(file[path], h5py.Dataset) else np.zeros(3)
        shape = draws.choice([(), (0,), (1,), (5, 0), old.shape, old.shape[:1], (*old.shape, 2)])
        new = np.full(shape, draws.choice([-1, 0, 1, 3, 120])).astype(draws.choice(["i1", "u8", "f2", "?", "S3", "c8"]))
        if draws.random() < 0.2:
            owner, key = draws.choice(
                [(file, "inputPattSize"), (file["targets/size"], "classes"), (file["targets/size"], "x")]
            )
            owner.attrs[key] = draws.choice([new.ravel()[:3], "x", float("inf"), 2**62, h5py.Empty("f")])
        else:
            del file[path]
            if (
                value := draws.choice([new, new, old[1:], None, h5py.SoftLink("/x"), h5py.Empty("f"), file])
            ) is not None:
                file[path] = value
    try:
        list(batches({"class": "HDFDataset", "files": [name]}))
    finally:
        os.remove(name)


def checkpoint_indexes(draws):
    Path("a.index").write_bytes(mutated((DATA / "seq2seq-lm.index").read_bytes(), draws))
    stored_shapes("a")


def dicts_in(value):
    if isinstance(value, dict):
        yield value
        for item in value.values():
            yield from dicts_in(item)


def copied(value):
    return {key: copied(item) for key, item in value.items()} if isinstance(value, dict) else copy.copy(value)


def layer_dicts(draws):
    name = draws.choice([*LAYERS, *LOSSES])
    network = copied(network_with(example_of(name, is_loss=name not in LAYERS)))
    network["output"] = network["output"] if draws.random() < 0.8 else network["decoder"]
    for _ in range(draws.randint(1, 2)):
        part = draws.choice([network["output"]] * 6 + [network["decoder"], network])
        layer = draws.choice(list(dicts_in(part)) or [network])
        cls = registry.layers.get(layer.get("class")) if isinstance(layer.get("class"), str) else None
        common = ["from", "n_out", "target", "loss", "initial_output", "reuse_params", "out_type", "dropout", "L2", 3]
        key = draws.choice([*layer, *layer, *getattr(cls, "__dataclass_fields__", ()), draws.choice(common)])
        layer[key] = copied(draws.choice([*VALUES, draws.choice(sorted(registry.layers))]))
    try:
        plan_network(
            NetworkSettings(network=network),
            TensorDict(EXTERN_DATA),
            registry,
            *draws.choice([[], [["output"]]]),
            search=draws.random() < 0.3,
        )
    except Exception as error:
        # The builder reports any exception as its layer's fault, since users' own code may have raised it.
        cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
        cause.add_note(repr(layer)[:200])
        raise cause from None


@pytest.mark.parametrize(
    "attempt", [axes, overrides, rate_files, vocabularies, manifests, hdf_layouts, checkpoint_indexes, layer_dicts]
)
def test_only_errors_of_ours(attempt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    refused, faults = 0, {}
    for seed in range(ROUNDS):
        try:
            attempt(random.Random(seed))
        except UserError:
            refused += 1
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = next((frame for frame in reversed(frames) if "/tfengine/" in frame.filename), frames[-1])
            place = f"{frame.filename}:{frame.lineno}"
            faults.setdefault(place, f"seed {seed}, {place}: {error!r:.150} {getattr(error, '__notes__', '')!s:.400}")
    assert not faults, "\n".join(faults.values())
    assert 0 < refused < ROUNDS
