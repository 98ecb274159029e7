"""The methods of a loaded model, from other folders and from several threads."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import h5py
import numpy as np
import pytest

import tfengine
from tests.api.samples import CLASSES, SOFTMAX, VECTORS, WORDS, config
from tfengine.errors import CheckpointError, NetworkError, UserError

REVERSED = [word[::-1] for word in WORDS]


@pytest.fixture(scope="module")
def model(reverser):
    with tfengine.load(reverser) as loaded:
        yield loaded


def test_evaluate_gives_the_figures_of_the_command_for_data_in_any_form(project, reverser, model):
    with chdir(reverser.parent):
        report = json.loads(project.run("eval", "--json", "++measure_data", "dev").out)
    expected = {key.removeprefix("dev_"): value for key, value in report.items() if key.startswith("dev_")}
    expected |= {name: report[name] for name in ("wer", "cer", "chrf")}
    shutil.copy(reverser.with_name("words.csv"), "mine.csv")
    for data in ("dev", "mine.csv", (WORDS, REVERSED), {"reversed": REVERSED, "word": WORDS}):
        found = model.evaluate(data)
        assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4) and len(expected) == 7
    with pytest.raises(UserError, match=r'"words.csv" is no file, and no dataset of the config\. Give "train", "dev"'):
        model.evaluate("words.csv")


def test_labels_that_the_model_lacks_leave_only_the_measures(model, caplog):
    found = model.evaluate((["ab"], ["xy"]))
    assert found["wer"] == 1 and not any(name.startswith("score") for name in found)
    assert "the losses are left out" in caplog.text


def test_evaluate_takes_arrays_for_a_config_without_a_manifest(project):
    expected = tfengine.train("config.py", num_epochs=1)[0]
    with h5py.File("data/frames-dev.hdf") as file:
        ends = np.cumsum(file["seqLengths"][:, 0])[:-1]
        arrays = np.split(file["inputs"][:], ends), np.split(file["targets/data/classes"][:], ends)
    model = tfengine.load("config.py")
    shutil.rmtree("out")
    for data in (arrays, "data/frames-dev.hdf"):
        found = model.evaluate(data)
        assert (found["score"], 1 - found["accuracy"]) == pytest.approx((expected["dev_score"], expected["dev_error"]))


def test_generate_gives_the_texts_of_the_command(project, reverser, model):
    with chdir(reverser.parent):
        printed = project.run("generate", "ab", "--json", *"--count 3 --seed 5 --temperature 2 --max-tokens 4".split())
    expected = [json.loads(line)["text"] for line in printed.out.splitlines()]
    assert model.generate("ab", count=3, seed=5, temperature=2, max_tokens=4) == expected and any(expected)
    assert model.generate("ab", max_tokens=4) == model.generate("ab", top_k=1, max_tokens=4, count=1)[0]
    with pytest.raises(UserError, match='"top_p": must be above 0'):
        model.generate("ab", top_p=2)


def test_any_layer_gives_its_output_without_padding(project, reverser, model):
    weights = project.checkpoint(reverser.parent / "out/model.002")
    table = weights["embedding/W"]
    short, long = model.layer_output("part/twice", ["b", "aab"])
    np.testing.assert_allclose(np.concatenate([short, long]), 2 * table[[1, 0, 0, 1]], atol=1e-6)
    scores = np.exp(long @ weights["guess/W"] + weights["guess/b"])  # predicting needs none of these variables
    np.testing.assert_allclose(model.layer_output("guess", "aab"), scores / scores.sum(1, keepdims=True), atol=1e-5)
    assert model.layer_output("three", ["a", "b"]) == [3, 3] and {"part/twice", "three"} < set(model.layers)

    for found, length in zip(model.layer_output("encoder:weights", ["ab", "bab"]), (2, 3), strict=True):
        np.testing.assert_allclose(found.sum(1), np.ones((length, 2)), atol=1e-5)
    pairs = [{"data": "ab", "classes": "baa"}, {"data": "bab", "classes": "a"}]
    given = model.layer_output("output_beam/weights", pairs)
    assert [found.shape[:2] for found in given] == [(4, 2), (2, 3)]
    np.testing.assert_allclose(given[0].sum(1), 1, atol=1e-5)
    assert [found.shape for found in model.layer_output("cross:weights", pairs)] == [(4, 2, 2), (2, 3, 2)]
    own = {"data": "aab", "classes": model.predict("aab")}
    np.testing.assert_allclose(*model.layer_output("output_beam/prob", ["aab", own]), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("embeding", 'Did you mean "embedding"'),
        ("weights", '"output_beam/weights"'),
        ("guess:weights", "an attention layer"),
    ],
)
def test_a_wrong_layer_is_named(model, name, message):
    with pytest.raises(NetworkError, match=message):
        model.layer_output(name, "ab")


def test_variables_are_not_mixed_with_those_of_a_rewritten_checkpoint(project, reverser):
    shutil.copytree(reverser.parent, "copy")
    model = tfengine.load("copy/config.py")
    os.utime("copy/out/model.002.index", (0, 0))
    with pytest.raises(CheckpointError, match="Load the model again"):
        model.layer_output("guess", "a")


def test_a_model_is_found_from_any_folder_and_inputs_stay_the_callers(project):
    for name in ("one", "two"):
        Path(name).mkdir()
        Path(name, "config.py").write_text("".join(f"{key} = {x!r}\n" for key, x in config(SOFTMAX).items()))
    tfengine.train("one/config.py", train=(VECTORS, CLASSES))
    tfengine.train("one/config.py", train=(VECTORS, CLASSES + 20), model="mine/model")
    assert Path("mine/model.003.index").exists() and not Path("out").exists()
    os.chdir("one")  # which has a model under the same relative path
    tfengine.train("../two/config.py", train=(VECTORS, CLASSES + 10))
    model = tfengine.load("../two/config.py")
    os.chdir("../mine")
    np.save("x.npy", VECTORS[-1])
    assert model.predict("x.npy") == 12 and Path.cwd().name == "mine"
    assert tfengine.load("../one/config.py", model="model").predict([Path("x.npy")]) == [22]


def test_a_config_whose_paths_start_in_the_working_folder_keeps_them(project):
    Path("configs").mkdir()
    shutil.move("config.py", "configs")
    tfengine.train("configs/config.py", num_epochs=1)
    assert Path("out/model.001.index").exists() and "out/model.001" in repr(tfengine.load("configs/config.py"))


def test_threads_make_the_first_calls_of_two_models_at_once_and_close_them(project, reverser, model):
    tfengine.train(config(SOFTMAX), train=(VECTORS, CLASSES))
    decoder, classifier = tfengine.load(reverser), tfengine.load(config(SOFTMAX))
    calls = [
        lambda model: model.predict(WORDS),
        lambda model: model.generate("ab", seed=1, max_tokens=3),
        lambda model: model.layer_output("guess", "ab").tolist(),
    ]
    jobs = [(decoder, call, call(model)) for call in calls]
    jobs.append((classifier, lambda model: model.evaluate((VECTORS, CLASSES))["accuracy"], 1))
    jobs.append((classifier, lambda model: np.argmax(model.layer_output("output", VECTORS), 1).tolist(), [*CLASSES]))
    barrier = threading.Barrier(2 * len(jobs))

    def work(loaded, call, expected):
        barrier.wait()
        try:
            assert call(loaded) == expected
        finally:
            barrier.wait()
        try:
            assert call(loaded) == expected
        except UserError as error:
            assert "closed" in str(error)
        loaded.close()

    with ThreadPoolExecutor(barrier.parties) as threads:
        for result in [threads.submit(work, *job) for job in jobs * 2]:
            result.result()
