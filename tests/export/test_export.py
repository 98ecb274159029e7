"""`tfengine export`. The files are run as a user would, on other batches than those of its own comparison."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
import tensorflow as tf

import tfengine
from tests.networks import assert_close, make_batch, random_seqs
from tfengine.data.corpora.vocabularies import make_vocabulary
from tfengine.export.text_ops import spell

WITHOUT_US = """
import json, sys
sys.modules["tfengine"] = None
import tensorflow as tf
signatures = tf.saved_model.load("out/export/words.006").signatures
print(json.dumps([text.decode() for text in signatures["from_text"](text=tf.constant(sys.argv[1:]))["text"].numpy()]))
"""
UNTRAINED = "model, allow_random_model_init = None, True\n"


def files():
    return set(Path().rglob("*"))


@pytest.mark.thorough
def test_a_saved_model_needs_none_of_our_code(project, use):
    use("words")
    project.run("export")
    found = subprocess.run([sys.executable, "-c", WITHOUT_US, "ab", "b"], check=True, capture_output=True)
    assert json.loads(found.stdout) == tfengine.load("config.py").predict(["ab", "b"])
    assert b"gradient" not in found.stderr


def test_a_saved_search_runs_from_text_to_text(project, use):
    use("words")
    report, texts = json.loads(project.run("export", "--json").out), ["b", " ab  a", "ä", "a b", "bä"]
    assert report["compared_on"] == [{"data": [1, 4]}, {"data": [3, 3]}]
    found = tf.saved_model.load(report["path"]).signatures["from_text"](text=tf.constant(texts))["text"]
    assert [text.decode() for text in found.numpy()] == tfengine.load("config.py").predict(texts)
    description = json.loads(Path(report["path"], "assets.extra/model.json").read_text())
    assert description["vocabularies"] == {"data": [" ", "a", "b", "ä"], "classes": ["</s>", "A", "B", "E"]}


def test_a_saved_ctc_model_runs_from_samples(project, use):
    use("speech", 'audio |= {"preemphasis": 0.9, "norm_mean": "per_seq", "norm_std_dev": "per_seq"}')
    Path("train.csv").unlink()
    project.run("export", "-o", "saved")
    loaded = tf.saved_model.load("saved")
    samples = tf.audio.decode_wav(tf.io.read_file("3.wav")).audio[None, :, 0]
    found = loaded.signatures["from_audio"](audio=samples, audio_seq_lens=tf.shape(samples)[1:])
    assert found["text"].numpy()[0].decode() == tfengine.load("config.py").predict("3.wav")
    assert loaded.signatures["vocabularies"]()["classes"].numpy().tolist() == [b" ", b"a", b"b", "ä".encode()]


def test_safetensors_has_the_checkpoint_and_is_not_overwritten(project, use):
    use("speech")
    project.run("export", "--format", "safetensors", "++load_epoch", "1")
    stored = project.checkpoint("out/speech.001")
    del stored["global_step"]
    np.testing.assert_equal(safetensors.numpy.load_file(path := "out/export/speech.001.safetensors"), stored)
    assert f"{path}: exists" in project.error("export", "-o", path)
    project.run("export", "-o", path, "--overwrite")
    assert not np.array_equal(safetensors.numpy.load_file(path)["output/W"], stored["output/W"])
    assert "out: holds other files" in project.error("export", "-o", "out", "--overwrite")


USUAL_LAYERS = """
stack = [
    {"class": "conv", "filter_size": (3,), "padding": "same", "n_out": 4, "activation": "relu"},
    {"class": "pool", "mode": "max", "pool_size": (2,), "padding": "same"},
    {"class": "batch_norm", "masked_time": True},
    {"class": "rec", "unit": "lstm", "n_out": 4, "direction": -1},
    {"class": "rec", "unit": "gru", "n_out": 4, "direction": -1},
    {"class": "rnn_cell", "unit": "standardlstm", "n_out": 4, "initial_state": 0.5},
    {"class": "self_attention", "num_heads": 2, "total_key_dim": 4, "n_out": 4},
    {"class": "layer_norm"},
]
network = {f"l{n}": {**layer, "from": f"l{n - 1}" if n else "data"} for n, layer in enumerate(stack)}
network["scores"] = {"class": "linear", "n_out": 5, "from": "l7"}
network["output"] = {"class": "activation", "activation": "softmax", "target": "classes", "from": "scores"}
"""


def test_onnx_holds_the_usual_layers(project):
    project.configure(UNTRAINED + USUAL_LAYERS)
    project.run("export", "--output", "tagger.onnx")
    onnx.checker.check_model("tagger.onnx", full_check=True)
    session, seqs = onnxruntime.InferenceSession("tagger.onnx"), random_seqs([5, 1, 12, 8, 30], dim=6)
    batch = {name: values for name, values in make_batch(9.0, data=seqs).items() if name != "seq_tag"}
    output, labels, lengths = session.run(["output", "labels", "labels_seq_lens"], batch)
    tags = [" ".join(map(str, row[:length])) for row, length in zip(labels, lengths, strict=True)]
    assert tags == tfengine.load("config.py").predict(seqs)
    project.configure(UNTRAINED + USUAL_LAYERS + 'del extern_data["classes"], network["output"]["target"]')
    for row, expected in zip(output, tfengine.load("config.py").predict(seqs), strict=True):
        assert_close(row[: len(expected)], expected, 1e-4)


def test_onnx_of_a_ctc_model_names_its_labels(project, use):
    use("speech")
    assert "wrote out/export/speech.002.onnx" in project.run("export", "--format", "onnx").out
    session = onnxruntime.InferenceSession("out/export/speech.002.onnx")
    description = json.loads(session.get_modelmeta().custom_metadata_map["tfengine"])
    assert (description["blank"], description["audio"]["data"]["sample_rate"]) == (4, 8000)
    assert [output.name for output in session.get_outputs()] == ["output", "output_seq_lens"]


def with_function(body):
    return f"""{UNTRAINED}
import itertools, tensorflow as tf
calls = itertools.count()
network["hidden"] = {{"class": "eval", "from": "data", "eval": lambda source, **_: {body}}}
"""


@pytest.mark.parametrize(
    ("name", "extra", "file_format", "message"),
    [
        ("words", "", "onnx", 'layer "output_beam/output" (choice): ONNX cannot hold a search'),
        ("speech", 'network["conv"]["n_out"] = 7', "savedmodel", '"conv/W"'),
        (None, with_function("tf.math.lgamma(source(0))"), "onnx", 'layer "hidden" (eval): ONNX cannot hold it'),
        (
            None,
            with_function("tf.numpy_function(abs, [source(0)], tf.float32)"),
            "savedmodel",
            'layer "hidden" (eval): a SavedModel cannot hold it, as it calls Python',
        ),
        (None, with_function("source(0) + next(calls)"), "savedmodel", "differs from the engine's"),
        (None, with_function("source(0) + next(calls)"), "onnx", "differs from the engine's"),
    ],
    ids=["search", "checkpoint", "op", "python", "saved difference", "onnx difference"],
)
def test_what_does_not_fit_is_named_and_nothing_is_written(project, use, name, extra, file_format, message):
    use(name, extra) if name else project.configure(extra)
    before = files()
    assert message in project.error("export", "--format", file_format, "-o", "new/folder/x")
    assert files() == before


@pytest.mark.parametrize(
    ("module", "file_format", "command"),
    [("tf2onnx", "onnx", "onnx onnxruntime tf2onnx"), ("safetensors.numpy", "safetensors", "safetensors")],
)
def test_a_missing_extra_gives_the_command(project, monkeypatch, module, file_format, command):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install {command}," in project.error("export", "--format", file_format)


@pytest.mark.parametrize(
    ("spec", "texts"),
    [
        ({"labels": ["</s>", "a", "bc"], "seq_postfix": [1, 0]}, ["a bc a", "bc", ""]),
        ({"class": "CharacterTargets", "labels": [" ", "ä", "b"]}, ["bä b ", ""]),
        ({"class": "Utf8ByteTargets"}, ["ab ä", "b"]),
        ({"bpe_file": "codes.txt", "labels": ["a@@", "a", "b@@", "ab"]}, ["ab aa", "ba"]),
        ({"class": "SentencePieces", "model_file": "pieces.model", "add_eos": True}, ["ab ä b", "ba", ""]),
    ],
    ids=["words", "characters", "bytes", "bpe", "sentencepiece"],
)
def test_the_graph_spells_as_the_vocabulary_does(project, spec, texts):
    Path("codes.txt").write_text("a b\n")
    if "model_file" in spec:
        import sentencepiece

        options = {"vocab_size": 270, "byte_fallback": True, "hard_vocab_limit": False, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(["ab b ba"]), model_prefix="pieces", **options)
    vocabulary = make_vocabulary(spec)
    labels = tf.ragged.constant([vocabulary.get_seq(text) for text in texts], tf.int32)
    found = spell(labels.to_tensor(1), tf.cast(labels.row_lengths(), tf.int32), vocabulary, ())
    assert [text.decode() for text in found.numpy()] == texts
