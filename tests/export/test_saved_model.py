"""A SavedModel's signatures, its ops and its numbered folders."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import tfengine
from tests.export.examples import SAVED_MODEL
from tfengine.errors import UserError
from tfengine.export.destinations import Versions

CLI_WITHOUT_US = """
import json, sys
sys.modules["tfengine"] = None
from absl import flags
from tensorflow.python.tools import saved_model_cli
for sys.argv[1:] in json.loads(sys.argv[1]):
    flags.FLAGS.unparse_flags()
    try:
        saved_model_cli.main()
    except SystemExit as end:
        assert not end.code
"""
TINY = """\
letters = {"class": "CharacterTargets", "labels": list(" abäHELO")}
columns = {"data": {"column": "text", "vocab": letters}, "classes": {"column": "text", "vocab": "characters"}}
train = dev = {"class": "ManifestDataset", "path": "train.csv", "columns": columns}
network = {"output": {"class": "softmax", "loss": "ctc", "loss_opts": {"beam_width": 1}, "from": "data"}}
model, batch_size, num_epochs, learning_rate = "out/model", 1000, 1, 0.001
"""


def assert_is_for_serving(version):
    """It has the tag that Serving loads, no files outside its folder, and only ops that need no Python or library."""
    (graph,) = saved_model_pb2.SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs
    assert list(graph.meta_info_def.tags) == ["serve"] and graph.meta_info_def.stripped_default_attrs
    assert not graph.asset_file_def and not any(file.is_symlink() for file in version.rglob("*"))
    nodes = [*graph.graph_def.node, *(node for one in graph.graph_def.library.function for node in one.node_def)]
    ops = {node.op for node in nodes}
    assert "MatMul" in ops and [op for op in ops if "PyFunc" in op or not hasattr(tf.raw_ops, op)] == []
    assert not any(name == "_gradient_op_type" or "Xla" in name for node in nodes for name in node.attr)


def test_a_saved_search_runs_from_text_to_text(project, use):
    use("words")
    report, texts = json.loads(project.run("export", "--json").out), ["b", " ab  a", "ä", "a b", "bä"]
    assert report["compared_on"][:2] == [{"data": [1, 4]}, {"data": [3, 3]}]
    found = tf.saved_model.load(report["path"]).signatures["from_text"](text=tf.constant(texts))["text"]
    assert [text.decode() for text in found.numpy()] == tfengine.load("config.py").predict(texts)
    description = json.loads(Path(report["path"], "assets.extra/model.json").read_text())
    assert description["vocabularies"] == {"data": [" ", "a", "b", "ä"], "classes": ["</s>", "A", "B", "E"]}
    assert_is_for_serving(Path(report["path"], str(report["version"])))


def test_a_saved_ctc_model_runs_from_samples(project, use):
    use("speech", 'audio |= {"preemphasis": 0.9, "norm_mean": "per_seq", "norm_std_dev": "per_seq"}')
    Path("train.csv").unlink()
    project.run("export", "-o", "saved")
    loaded = tf.saved_model.load("saved")
    samples = tf.audio.decode_wav(tf.io.read_file("3.wav")).audio[None, :, 0]
    found = loaded.signatures["from_audio"](audio=samples, audio_seq_lens=tf.shape(samples)[1:])
    assert found["text"].numpy()[0].decode() == tfengine.load("config.py").predict("3.wav")
    assert loaded.signatures["vocabularies"]()["classes"].numpy().tolist() == [b" ", b"a", b"b", "ä".encode()]
    assert_is_for_serving(Path("saved/1"))


def test_saved_model_cli_runs_each_signature_without_us(project, use, tmp_path_factory):
    elsewhere, samples = tmp_path_factory.mktemp("elsewhere"), np.sin(np.arange(900, dtype="f") ** 1.5)
    project.configure(base=TINY)
    project.run("train")
    project.run("export", "-o", "text")
    with tfengine.load("config.py") as model:
        expected = [model.predict("ab a")]
    use("speech")
    project.run("export", "-o", "speech")
    with tfengine.load("config.py") as model:
        expected.append(model.predict((samples, 8000)))
    for name in ("text", "speech"):
        shutil.move(name, elsewhere)
    np.save(elsewhere / "audio.npy", samples[None])
    runs = [
        ["text/1", "from_text", "--input_exprs", 'text=["ab a"]'],
        ["speech/1", "from_audio", "--inputs", "audio=audio.npy", "--input_exprs", "audio_seq_lens=[900]"],
        ["text", "serving_default", "--input_exprs", "data=[[1,2,0,1]];data_seq_lens=[4]"],
        ["text/1", "vocabularies", "--input_exprs", ";"],
    ]
    commands = [["run", "--tag_set", "serve", "--dir", one, "--signature_def", *rest] for one, *rest in runs]
    command = [sys.executable, "-c", CLI_WITHOUT_US, json.dumps([["show", "--dir", "speech/1", "--all"], *commands])]
    done = subprocess.run(command, cwd=elsewhere, capture_output=True, text=True)
    assert done.returncode == 0 and "gradient" not in done.stderr, done.stderr
    texts = [part.partition("\n")[0] for part in done.stdout.split("Result for output key text:\n")[1:]]
    assert texts == [str([text.encode()]) for text in (*expected, expected[0])]
    assert "signature_def['from_audio']" in done.stdout and "key classes:\n[b' ' b'a' b'b'" in done.stdout


def test_a_second_export_adds_a_version_and_the_folder_loads_the_newest(project, capsys):
    Path("train.csv").write_text("text\nHELO\n")
    project.configure(base=TINY)
    project.run("train", "++num_epochs", 2)
    folder = Path("out/export/model.020")
    assert f"wrote {folder}/1 " in project.run("export", "-o", folder, "++load_epoch", 1).out
    assert f"wrote {folder}/2 " in project.run("export", "-o", folder).out
    epochs = [json.loads((folder / name / "assets.extra/model.json").read_text())["epoch"] for name in ("1", "2", "")]
    assert epochs == [1, 2, 2]
    exec(SAVED_MODEL, {})
    assert "dtype=string" in capsys.readouterr().out
    assert f"{folder}/2: exists" in project.error("export", "-o", folder / "2")
    assert "--from-features is for ONNX" in project.error("export", "--from-features")


def publish(content, *, overwrite=False):
    """Add a stand-in for an export to the folder "base". Return the content of each version and of the folder."""
    destination = Versions(Path("base"), overwrite, ["pb", "variables"])
    destination.check()
    (destination.scratch / "base/variables").mkdir(parents=True)
    (destination.scratch / "base/pb").write_text(content)
    destination.publish(destination.scratch / "base")
    shutil.rmtree(destination.scratch)
    return {file.parent.name: file.read_text() for file in Path("base").rglob("pb")}


def test_only_overwrite_replaces_a_version_and_then_only_the_newest(project):
    Path("base/variables").mkdir(parents=True)
    Path("base/pb").write_text("without versions")
    with pytest.raises(UserError, match="base: exists"):
        publish("a")
    assert publish("a", overwrite=True) == {"1": "a", "base": "a"}
    Path("base/1").rename("base/9")
    assert publish("b") == {"9": "a", "10": "b", "base": "b"}
    assert publish("c", overwrite=True) == {"9": "a", "11": "c", "base": "c"}
    assert os.readlink("base/variables") == "11/variables"
    Path("base/2024/photos").mkdir(parents=True)
    with pytest.raises(UserError, match="holds other files"):
        publish("d", overwrite=True)
