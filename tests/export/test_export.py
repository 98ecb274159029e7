"""`tfengine export`. The files are run as a user would, on other batches than those of its own comparison."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from tfengine.data.corpora.vocabularies import make_vocabulary
from tfengine.export.text_ops import spell

UNTRAINED = "model, allow_random_model_init = None, True\n"


def files():
    return set(Path().rglob("*"))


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


TWO_CHOICES = """
unit = network["output_beam"]["unit"]
unit["first"] = dict(unit["output"])
unit["output"] |= {"explicit_search_source": "first", "custom_score_combine": lambda scores_in, **_: scores_in}
"""
SAMPLING = 'network["output_beam"]["unit"]["output"]["scheduled_sampling"] = True'
OWN_OP = "__import__('tfengine.arithmetic.native', fromlist=['']).NativeArithmetic().activate('gelu', source(0))"


def with_function(body):
    return f"""{UNTRAINED}
import itertools, tensorflow as tf
calls = itertools.count()
network["hidden"] = {{"class": "eval", "from": "data", "eval": lambda source, **_: {body}}}
"""


@pytest.mark.parametrize(
    ("name", "extra", "file_format", "message"),
    [
        ("words", TWO_CHOICES, "onnx", "(choice): ONNX cannot hold this search, as it makes several"),
        ("words", SAMPLING, "onnx", '"scheduled_sampling" would replace the given tokens'),
        (None, with_function(OWN_OP), "savedmodel", "is no op of stock TensorFlow"),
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
    ids=["search", "sampling", "own op", "checkpoint", "op", "python", "saved difference", "onnx difference"],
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


@pytest.mark.parametrize("file_format", ["savedmodel", "onnx"])
def test_an_input_without_a_time_axis_has_no_lengths(project, file_format):
    layers = 'network = {"output": {"class": "softmax", "n_out": 2, "from": "data"}}\n'
    project.configure(base=UNTRAINED + layers + 'extern_data = {"data": {"shape": (3,)}}')
    report = json.loads(project.run("export", "--format", file_format, "-o", "x", "--json").out)
    assert report["compared_on"] == [{"data": [1, 3]}, {"data": [3, 3]}]
