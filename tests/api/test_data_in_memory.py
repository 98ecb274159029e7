"""Arrays, tables and Hugging Face datasets as the data of a training."""

import io
import json
import shutil
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import soundfile

import tfengine
from tests.api.samples import CLASSES, EMBEDDED, FRAMES, POOLED, SOFTMAX, TEXTS, VECTORS, config
from tests.paths import ROOT
from tfengine.checkpoints.checkpoint_files import write_checkpoint
from tfengine.errors import CheckpointError, ConfigError, DataError, UserError

pytestmark = pytest.mark.usefixtures("project")


def trained(network, data, **keys):
    tfengine.train(config(network, **keys), train=data)
    return tfengine.load(config(network, **keys))


def typed(values):
    return [typed(value) if isinstance(value, list) else (type(value), value) for value in values]


@pytest.mark.parametrize(
    ("network", "inputs", "labels"),
    [
        (SOFTMAX, VECTORS, [10, -1, 2]),
        (POOLED, FRAMES, [True, False, False]),
        (POOLED, np.stack([VECTORS] * 2, 1), ["3", "New York", "é"]),
        (EMBEDDED, TEXTS, [0, 1, 2]),
        (EMBEDDED, [[7 + label] * (1 + label) for label in CLASSES], ["a", "b", "c"]),
    ],
    ids=["vectors", "ragged", "frames", "texts", "ids"],
)
def test_classes_keep_their_type(network, inputs, labels):
    y = np.array(labels)[CLASSES]
    with trained(network, (inputs, y)) as model:
        assert typed(model.predict(inputs)) == typed(y.tolist())
        assert model.predict(inputs[:1]) == [labels[0]]
        details = model.predict(inputs[0] if hasattr(inputs[0], "__array__") else np.array(inputs[0]), details=True)
        assert typed([details["result"], next(iter(details["probabilities"]))]) == typed([labels[0]] * 2)
        measures = model.evaluate((inputs, y))
        assert measures["accuracy"] == 1 and set(typed(measures["per_class"])) == set(typed(labels))
        assert measures["confusion"] == {label: {label: y.tolist().count(label)} for label in labels}


def test_what_is_no_text_or_no_features_is_named(capsys, caplog):
    Path("test.csv").write_text("text\n")
    with trained(EMBEDDED, (TEXTS, CLASSES)) as model:
        assert model.predict("test.csv") in CLASSES
        assert "test.csv: names a file, but is taken as a text" in "".join(capsys.readouterr()) + caplog.text
        with pytest.raises(DataError, match=r"test\.csv: is a path, but the model takes a text\. Read the file"):
            model.predict(Path("test.csv"))
        with pytest.raises(DataError, match="input 2: is empty"):
            model.predict([TEXTS[0], ""])
    with pytest.raises(UserError, match="convert it to floats"):
        tfengine.train(config(SOFTMAX, model="pixels/model"), train=(np.ones((60, 4), int), CLASSES))


def test_vectors_are_predicted_in_full_batches(monkeypatch):
    with trained(SOFTMAX, (VECTORS, CLASSES), batch_size=20, num_epochs=1) as model:
        sizes, run = [], model._trained.run
        monkeypatch.setattr(model._trained, "run", lambda seqs, names: sizes.append(len(seqs)) or run(seqs, names))
        model.predict(VECTORS)
    assert sizes == [20] * 3


def test_labels_for_each_frame_or_word_come_back_as_lists():
    y = [[[5, 20, 7][label]] * len(frames) for label, frames in zip(CLASSES, FRAMES, strict=True)]
    assert typed(trained(SOFTMAX, (FRAMES, y)).predict(FRAMES)) == typed(y)
    words, tags = [["a", "New York"], ["b"], ["b", "a", "a"]] * 9, [["x", "a city"], ["y"], ["y", "x", "x"]] * 9
    model = trained(SOFTMAX, {"tokens": words, "tags": tags}, model="tagger/model")
    assert model.predict(words[:3]) == tags[:3] and model.predict("b a") == ["y", "x"]


def test_ctc_transcribes_into_a_list_or_a_text():
    network = {"output": {"class": "softmax", "loss": "ctc", "from": "data"}}
    frames = [np.eye(3)[[0, 2, 1]] * 3, np.eye(3)[[1, 2, 0, 2]] * 3] * 30
    assert trained(network, (frames, [[4, 8], [8, 4]] * 30)).predict(frames[:2]) == [[4, 8], [8, 4]]
    assert trained(network, (frames, ["ab", "ba"] * 30), model="text/model").predict(frames[:2]) == ["ab", "ba"]


def test_a_regression_on_a_data_frame_gives_floats_whatever_the_order_of_its_columns():
    frame = pd.DataFrame(VECTORS, columns=["a", "b", "c"], index=range(100, 160))
    network = {"output": {"class": "linear", "loss": "mse", "from": "data"}}
    model = trained(network, (frame, pd.Series(CLASSES)), num_epochs=8, learning_rate=0.05, batch_size=10)
    found = model.predict(frame[["c", "a", "b"]])
    assert type(found[0]) is float and found == pytest.approx(CLASSES, abs=0.3)
    assert model.predict(frame.iloc[59]) == pytest.approx(found[59], abs=1e-5)
    assert model.evaluate((frame, CLASSES))["score"] == pytest.approx(np.mean((found - CLASSES) ** 2), rel=1e-3)
    with pytest.raises(DataError, match='has no column "b"'):
        model.predict(frame[["a", "c"]])


def test_a_row_of_targets_is_by_frame_only_if_the_input_has_frames():
    frames, linear = np.stack([VECTORS] * 3, 1), {"class": "linear", "from": "data"}
    model = trained({"output": {**linear, "loss": "mse"}}, (frames, frames[:, :, 0]), num_epochs=1)
    assert model.predict(frames[0, :2]).shape == (2,)
    model = trained({"output": {**linear, "loss": "bin_ce"}}, (VECTORS, np.eye(3, dtype=int)[CLASSES]), model="b/model")
    assert (np.array(model.predict(VECTORS)) > 0).tolist() == (np.eye(3)[CLASSES] > 0).tolist()


def test_series_of_unequal_lengths_have_one_feature():
    series = [np.full(2 + row % 3, label - 1.0) for row, label in enumerate(CLASSES)]
    model = trained(POOLED, (series, CLASSES > 1))
    assert model.predict(series[-1]) is True and model.predict(np.array([[-1.0] * 4, [1.0] * 4])) == [False, True]


def test_a_class_that_only_dev_has_counts_as_an_error():
    epochs = tfengine.train(config(SOFTMAX), train=(VECTORS[:40], CLASSES[:40]), dev=(VECTORS, CLASSES))
    assert epochs[-1]["dev_error"] == pytest.approx(1 / 3)


def test_declared_labels_are_ids():
    declared = {"data": {"shape": (3,)}, "classes": {"shape": (), "dim": 5, "sparse": True}}
    model = trained(SOFTMAX, (VECTORS, CLASSES * 2.0), extern_data=declared)
    assert model.predict(VECTORS) == np.argmax(model.layer_output("output", VECTORS), 1).tolist() == list(CLASSES * 2)


def hub_dataset(**columns):
    features = {"label": datasets.ClassLabel(names=["red", "green", "blue", "unused"])}
    return datasets.Dataset.from_dict({**columns, "label": CLASSES}).cast_column("label", features["label"])


def test_a_hugging_face_dataset_with_audio():
    def wave(label):
        return np.sin(np.arange(800) * (1 + label) * 0.8) / 2

    def encoded(label):
        soundfile.write(content := io.BytesIO(), wave(label), 8000, format="FLAC")
        return {"bytes": content.getvalue(), "path": None}

    # Built from its storage, which needs no codec.
    features = datasets.Features(sound=datasets.Audio(), label=datasets.ClassLabel(names=["low", "high"]))
    table = pa.table({"sound": [encoded(0), encoded(1)] * 10, "label": [0, 1] * 10}, features.arrow_schema)
    data = datasets.Dataset(table)
    model = trained(POOLED, data, learning_rate=0.1)
    assert model.predict(data.select(range(2))) == model.predict([(wave(0), 8000), encoded(1)]) == ["low", "high"]
    assert model.predict({"array": wave(1), "sampling_rate": 8000}) == "high"
    assert model.evaluate(data)["accuracy"] == 1


def test_a_sequence_dataset_loads_without_its_data_and_notices_other_data():
    data = hub_dataset(data=FRAMES).rename_column("label", "classes")
    tfengine.train(config(POOLED, train=data, dev=data))
    assert tfengine.load(config(POOLED)).predict(FRAMES[-1]) == "blue"
    with pytest.raises(CheckpointError, match=r"dev/\(files\)"):
        tfengine.train(config(POOLED, train=data, dev=data.shuffle(0).select(range(50)), num_epochs=4))


def test_data_replaces_the_file_of_a_config_from_init(project):
    Path("config.py").unlink()
    Path("rows.csv").write_text("sentence,kind\n" + "".join(f"text {row} here,{row % 2}\n" for row in range(60)))
    assert project.attempt("init", "classifier", "--data", "rows.csv", "--target", "kind").code == 0
    small = {"width": 4, "depth": 1}
    Path("rows.csv").unlink()
    texts = [f"{text} {row}" for row, text in enumerate(TEXTS)]
    (epoch,) = tfengine.train("config.py", train=hub_dataset(text=texts, id=range(60)), num_epochs=1, **small)
    assert "dev_score" in epoch  # on a split of the new data
    with tfengine.load("config.py", **small) as model:
        assert set(model.predict("a red thing", details=True)["probabilities"]) == {"red", "green", "blue"}
        assert model.layer_output("encoder", "a red thing").shape == (3, 4)


@pytest.mark.parametrize(
    ("file", "header", "row", "labels"),
    [("rows.jsonl", "", '{{"text": "{}", "y": {}}}', [0, 2]), ("rows.csv", "text,y\n", "{},{}", ["0", "2"])],
)
def test_classes_in_a_file_have_its_types(project, file, header, row, labels):
    Path(file).write_text(header + "\n".join(map(row.format, TEXTS, CLASSES)))
    columns = {"data": {"column": "text", "vocab": "words"}, "classes": {"column": "y", "vocab": "labels"}}
    keys = config(EMBEDDED, train={"class": "ManifestDataset", "path": file, "columns": columns})
    project.configure(base="".join(f"{key} = {value!r}\n" for key, value in keys.items()))
    tfengine.train("config.py", batching="random")
    printed = project.run("predict", "--json", TEXTS[0], TEXTS[-1]).out.splitlines()
    assert typed([json.loads(line)["result"] for line in printed]) == typed(labels)


def test_resuming_needs_the_same_data(capsys):
    keys, data = config(SOFTMAX), (VECTORS, CLASSES)
    whole = tfengine.train(keys, train=data, dev=data, model="whole/model")
    tfengine.train(keys, train=data, dev=data, num_epochs=1)
    as_lists = (VECTORS.tolist(), CLASSES.tolist())
    assert tfengine.train(keys, train=as_lists, dev=as_lists) == whole and "warning" not in capsys.readouterr().err
    other = (VECTORS + (np.arange(60) == 17)[:, None], CLASSES)
    with pytest.raises(CheckpointError, match="the network or the data has changed"):
        tfengine.train(keys, train=data, dev=other, num_epochs=4)
    with pytest.raises(ConfigError, match="train has no effect"):
        tfengine.train(keys, train=other, dev=data)
    tfengine.train(keys, train=other, dev=data, num_epochs=4)
    assert "the setup has changed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((VECTORS, CLASSES[1:]), '"data" has 60, "classes" has 59'),
        ((VECTORS, VECTORS[:, 0]), "has fractions, but its loss is for classes"),
        (VECTORS, r"Give a tuple \(X, y\)"),
        ((VECTORS[:0], CLASSES[:0]), "has no rows"),
        ((np.where(CLASSES[:, None] == 1, np.nan, VECTORS), CLASSES), 'sequence "seq-20".* nan is no finite'),
        (([np.ones((2, 3)), np.ones((2, 4))], [0, 1]), "has the shape"),
        ((VECTORS[:2], ["a", None]), 'sequence "seq-1".* has no value'),
        ({"first": TEXTS, "second": TEXTS, "label": CLASSES}, 'has no column "data". Give one of first, second'),
        (datasets.DatasetDict(train=hub_dataset(text=TEXTS)), r'as in data\["train"\]'),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises(DataError, match=message):
        tfengine.train(config(SOFTMAX), train=data)


def test_the_stored_description_of_format_1():
    Path("out").mkdir()
    for name in ("inputs", "labels"):
        shutil.copy(ROOT / f"tests/fixtures/in-memory-format-1.{name}.json", f"out/model.{name}.json")
    write_checkpoint("out/model.001", {"output/W": np.eye(2, dtype="f"), "output/b": np.zeros(2, "f")}, 0)
    assert tfengine.load(config(SOFTMAX)).predict(pd.DataFrame({"b": [0, 1], "a": [1, 0]})) == [-1, 10]
    for content, message in [('{"version": 2}', "newer"), ('{"version": 1, "columns": 1}', "damaged")]:
        Path("out/model.inputs.json").write_text(content)
        with pytest.raises(CheckpointError, match=message):
            tfengine.load(config(SOFTMAX))
